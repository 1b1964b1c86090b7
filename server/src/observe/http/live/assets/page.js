// Asks the broker for its reports, and draws them.

import { Chart } from "./chart.js";
import { byId, element, plain, remark, show, table } from "./dom.js";
import { bytes, clock, count, percent, rate, time } from "./units.js";

/** @import { Client, Report, Traffic, Volume } from "./report.js" */

const STATUS_EVERY_MS = 1000;
const DISK_EVERY_MS = 5000;
const ANSWER_WITHIN_MS = 10000;

/** The least that a chart spans. It grows with the history. */
const LEAST_SPAN_MS = { "5m": 60_000, "12h": 3_600_000 };

const latency = new Chart(byId("latency"), {
  label: "The 99th percentile of latency over time",
  isStacked: false,
  format: time,
  series: [
    { name: "produce", colour: "blue", value: (it) => it.produce.p99_seconds },
    { name: "consumer fetch", colour: "orange", value: (it) => it.consumer_fetch.p99_seconds },
    { name: "in-sync follower", colour: "purple", value: (it) => it.follower_fetch.p99_seconds },
  ],
});

const sources = new Chart(byId("bytes"), {
  label: "Bytes fetched each second, by source, over time",
  isStacked: true,
  format: rate,
  series: [
    { name: "memory", colour: "blue", value: (it) => it.bytes_per_second.memory },
    { name: "page cache", colour: "sky", value: (it) => it.bytes_per_second.page_cache },
    { name: "disk", colour: "orange", value: (it) => it.bytes_per_second.disk },
    { name: "remote", colour: "purple", value: (it) => it.bytes_per_second.remote },
  ],
  remark: ({ heaviest_cold_reader: it }) => (it ? `, heaviest cold reader: ${nameOf(it)}` : ""),
});

/** @type {Record<"status" | "disk", string[]>} */
const problems = { status: [], disk: [] };

/** @type {Report | null} */
let report = null;
let answeredAtMs = 0;

function span() {
  return location.hash === "#12h" ? "12h" : "5m";
}

/** @param {Client} client */
function nameOf(client) {
  return client.client_id || "(no client id)";
}

/** @param {Traffic} traffic */
function fetched({ memory, page_cache, disk, remote }) {
  return memory + page_cache + disk + remote;
}

function drawHeader() {
  const all = [...problems.status, ...problems.disk];
  show("problems", ...all.map((it) => element("li", "", it)));
  const state = byId("state");
  const isWell = report?.is_ready && all.length === 0;
  state.className = `state ${isWell ? "good" : "bad"}`;
  const text = report?.is_ready && !isWell ? "needs attention" : (report?.state ?? "no answer");
  if (state.textContent !== text) state.textContent = text;
  document.querySelector("main")?.classList.toggle("stale", report === null);
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", String(link.getAttribute("href") === `#${span()}`));
  }
}

/** @param {Report} report */
function drawTiles({ cluster, now, connections }) {
  const active = cluster?.brokers.filter((it) => it.state === "active").length;
  const unwell = cluster ? cluster.offline + cluster.under_min_isr + cluster.under_replicated : 0;
  const inSync = cluster && `${count(cluster.partitions - unwell)} of ${count(cluster.partitions)}`;
  /** @type {[string, string][]} */
  const tiles = [
    ["Brokers active", cluster ? `${active} of ${cluster.brokers.length}` : "–"],
    ["Partitions in sync", inSync ?? "–"],
    ["Connections", count(connections)],
    ["Appended", rate(now?.bytes_per_second.appended)],
    ["Fetched", rate(now && fetched(now.bytes_per_second))],
    ["Produce p99", time(now?.produce.p99_seconds)],
  ];
  const tile = (/** @type {[string, string]} */ [name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", value));
  show("tiles", ...tiles.map(tile));
}

/** @param {Report} report */
function drawTables({ cluster, cold_readers, group_lags, group_lags_omitted, shards }) {
  const readers = cold_readers.map(({ client, bytes_per_second, total_bytes, throttled }) => [
    client ? nameOf(client) : "(all others)",
    client?.user ?? "",
    rate(bytes_per_second),
    bytes(total_bytes),
    throttled > 0 ? `${time(throttled)}/s` : "no",
  ]);
  const headings = ["Rate", "Total", "Throttled"];
  show("cold", table(["Client id", "User"], headings, readers, "Nobody is reading cold data."));

  const lags = (group_lags ?? []).map((it) => [
    it.group,
    it.topic,
    it.records === null ? "unknown" : count(it.records),
  ]);
  const noLags = group_lags ? "No group has offsets here." : "The coordinators have not answered.";
  const more = group_lags_omitted > 0 ? [remark(`And ${count(group_lags_omitted)} more.`)] : [];
  show("lags", table(["Group", "Topic"], ["Records behind"], lags, noLags), ...more);

  const loads = shards.map((it, index) => [
    String(index),
    percent(it.busy),
    time(it.longest_stall_seconds),
    rate(it.bytes_per_second.appended),
    rate(fetched(it.bytes_per_second)),
  ]);
  const figures = ["Busy", "Longest stall in a minute", "Appended", "Fetched"];
  show("shards", table(["Shard"], figures, loads, "No shard is running."));

  const brokers = (cluster?.brokers ?? []).map((it) => [
    `${it.id}${it.id === cluster?.controller ? " (controller)" : ""}`,
    it.state,
    it.endpoints.join(", "),
    it.rack ?? "",
    count(it.leaders),
    count(it.replicas),
  ]);
  const names = ["Broker", "State", "Listeners", "Rack"];
  show("brokers", table(names, ["Leaders", "Replicas"], brokers, "This node serves no clients."));
}

async function updateStatus() {
  const asked = span();
  try {
    report = /** @type {Report} */ (await get(`status.json?history=${asked}`));
  } catch (error) {
    const since = answeredAtMs ? ` The figures are from ${clock(answeredAtMs)}.` : "";
    problems.status = [`The broker does not answer: ${reason(error)}.${since}`];
    report = null;
    drawHeader();
    return;
  }
  answeredAtMs = Date.now();
  problems.status = report.problems;
  const { cluster, version, history } = report;
  const node = cluster ? `broker ${cluster.node_id} of cluster ${cluster.id}, ` : "";
  show("identity", document.createTextNode(plain(`${node}version ${version}`)));
  document.title = cluster ? `Tailrace ${cluster.node_id}` : "Tailrace";
  drawHeader();
  drawTiles(report);
  drawTables(report);
  for (const chart of [latency, sources]) chart.show(history, LEAST_SPAN_MS[asked]);
}

async function updateDisk() {
  try {
    const { volumes } = /** @type {{ volumes: Volume[] }} */ (await get("disk.json"));
    const until = (/** @type {number | null} */ it) => (it === null ? "never" : time(it));
    const rows = volumes.map((it) => [
      it.dirs.join(", "),
      `${bytes(it.usable_bytes)} of ${bytes(it.size_bytes)}`,
      until(it.full_in_seconds),
      until(it.full_at_peak_in_seconds),
      it.next_release_in_seconds === null
        ? "none due"
        : `${bytes(it.next_release_bytes)} in ${time(it.next_release_in_seconds)}`,
    ]);
    const figures = ["Free", "Full in", "At peak", "Next release"];
    const summaries = volumes.map((it) => remark(it.summary));
    show("disk", table(["Volume"], figures, rows, "No volume is online."), ...summaries);
    const filling = volumes.filter((it) => it.fills_first);
    problems.disk = filling.map((it) => `${it.dirs.join(", ")}: ${it.summary}`);
  } catch (error) {
    // A warning in the header stands until a forecast says otherwise.
    show("disk", remark(`There is no forecast: ${reason(error)}.`));
  }
  if (report) drawHeader();
}

/**
 * @param {string} path
 * @returns {Promise<unknown>}
 */
async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

/** @param {unknown} error */
function reason(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * One request at a time, and none while the tab is hidden.
 * @param {() => Promise<void>} update
 * @param {number} pauseMs
 */
async function repeat(update, pauseMs) {
  for (;;) {
    if (!document.hidden) await update();
    await new Promise((resolve) => setTimeout(resolve, document.hidden ? 500 : pauseMs));
  }
}

await Promise.all([repeat(updateStatus, STATUS_EVERY_MS), repeat(updateDisk, DISK_EVERY_MS)]);
