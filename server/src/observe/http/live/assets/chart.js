// A chart over time, whose legend reads out the point under the pointer, or else the latest.

import { element } from "./dom.js";
import { clock } from "./units.js";

/** @typedef {import("./report.js").Point} Point */

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} colour A class of page.css
 * @property {(point: Point) => number | null} value
 */

/**
 * @typedef {object} Kind
 * @property {string} label
 * @property {Series[]} series
 * @property {boolean} isStacked Areas on a linear scale, or else lines on a logarithmic one
 * @property {(value: number | null) => string} format
 * @property {(point: Point) => string} [remark]
 */

const HEIGHT = 170;
const MARGIN = { top: 8, right: 6, bottom: 20, left: 72 };

export class Chart {
  /** @type {Point[]} */
  #points = [];
  #spanMs = 1;
  /** @type {number | null} */
  #pointerX = null;
  #parent;
  #kind;
  #svg = shape("svg", { height: HEIGHT, role: "img" });
  #legend = element("div", "legend");

  /**
   * @param {HTMLElement} parent
   * @param {Kind} kind
   */
  constructor(parent, kind) {
    this.#parent = parent;
    this.#kind = kind;
    this.#svg.setAttribute("aria-label", kind.label);
    parent.append(this.#svg, this.#legend);
    parent.addEventListener("pointermove", (event) => {
      this.#pointerX = event.clientX - parent.getBoundingClientRect().left;
      this.#draw();
    });
    parent.addEventListener("pointerleave", () => {
      this.#pointerX = null;
      this.#draw();
    });
  }

  /**
   * @param {Point[]} points
   * @param {number} leastSpanMs
   */
  show(points, leastSpanMs) {
    this.#points = points;
    this.#spanMs = Math.max(leastSpanMs, (points.at(-1)?.at_ms ?? 0) - (points[0]?.at_ms ?? 0));
    this.#draw();
  }

  #draw() {
    const last = this.#points.at(-1);
    if (!last) {
      this.#svg.replaceChildren();
      this.#legend.replaceChildren(element("span", "quiet", "No history yet."));
      return;
    }
    const { series, isStacked, format } = this.#kind;
    const [left, right] = [MARGIN.left, this.#parent.clientWidth - MARGIN.right];
    const [top, bottom] = [MARGIN.top, HEIGHT - MARGIN.bottom];
    const x = (/** @type {number} */ atMs) =>
      right - ((last.at_ms - atMs) / this.#spanMs) * (right - left);

    /** @type {(point: Point, layers: number) => number} */
    const height = (point, layers) =>
      series.slice(0, layers).reduce((sum, it) => sum + (it.value(point) ?? 0), 0);
    const scale = isStacked
      ? linear(this.#points.map((it) => height(it, series.length)))
      : logarithmic(this.#points.flatMap((point) => series.flatMap((it) => it.value(point) ?? [])));
    const y = (/** @type {number} */ value) => bottom - scale.fraction(value) * (bottom - top);

    const parts = scale.ticks.flatMap((tick) => [
      shape("path", { class: "rule", d: `M${left} ${y(tick)}H${right}` }),
      shape("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
    ]);
    ["end", "middle", "start"].forEach((anchor, halves) => {
      const atMs = last.at_ms - (this.#spanMs * halves) / 2;
      parts.push(shape("text", { x: x(atMs), y: HEIGHT - 4, "text-anchor": anchor }, clock(atMs)));
    });
    series.forEach(({ colour, value }, layer) => {
      const edge = (/** @type {number} */ layers) =>
        this.#points.map((it) => `${x(it.at_ms)} ${y(height(it, layers))}`);
      const d = isStacked
        ? `M${[...edge(layer + 1), ...edge(layer).reverse()].join("L")}Z`
        : line(
            this.#points.map((it) => [x(it.at_ms), value(it)]),
            y,
          );
      parts.push(shape("path", { class: `${isStacked ? "area" : "line"} ${colour}`, d }));
    });

    const pointerX = this.#pointerX;
    const chosen = pointerX === null ? last : this.#points.find((it) => x(it.at_ms) >= pointerX);
    if (chosen && pointerX !== null) {
      parts.push(shape("path", { class: "cursor", d: `M${x(chosen.at_ms)} ${top}V${bottom}` }));
    }
    this.#svg.replaceChildren(...parts);
    this.#readOut(chosen ?? last);
  }

  /** @param {Point} point */
  #readOut(point) {
    const { series, format, remark } = this.#kind;
    const entries = series.map(({ name, colour, value }) =>
      element("span", "", element("i", `swatch ${colour}`), `${name} ${format(value(point))}`),
    );
    const when = `at ${clock(point.at_ms)}${remark?.(point) ?? ""}`;
    this.#legend.replaceChildren(...entries, element("span", "quiet", when));
  }
}

/**
 * A path that breaks where there is no value. A value on its own becomes a dot.
 * @param {[number, number | null][]} values
 * @param {(value: number) => number} y
 */
function line(values, y) {
  const step = (/** @type {[number, number | null]} */ [x, value], /** @type {number} */ at) => {
    if (value === null) return "";
    return (values[at - 1]?.[1] ?? null) === null ? `M${x} ${y(value)}h0` : `L${x} ${y(value)}`;
  };
  return values.map(step).join("");
}

/** @param {number[]} values */
function linear(values) {
  const most = Math.max(1024, ...values);
  const step = 2 ** Math.ceil(Math.log2(most / 5));
  const steps = Math.ceil(most / step);
  return {
    ticks: Array.from({ length: steps + 1 }, (_, at) => at * step),
    fraction: (/** @type {number} */ value) => value / (steps * step),
  };
}

/** @param {number[]} seconds */
function logarithmic(seconds) {
  const low = Math.max(-5, Math.floor(Math.log10(Math.min(0.0001, ...seconds))));
  const high = Math.ceil(Math.log10(Math.max(0.01, ...seconds)));
  return {
    ticks: Array.from({ length: high - low + 1 }, (_, at) => Number(`1e${low + at}`)),
    fraction: (/** @type {number} */ value) => Math.max(0, Math.log10(value) - low) / (high - low),
  };
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.textContent = text;
  return node;
}
