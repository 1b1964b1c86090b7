// Builds the page from text nodes. No string is ever parsed as markup.

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * Spells out the characters that would hide or reverse the text around a name.
 * @param {string} text
 */
export function plain(text) {
  const spell = (/** @type {string} */ it) => `\\u{${it.charCodeAt(0).toString(16)}}`;
  return text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, spell);
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.map((it) => (typeof it === "string" ? plain(it) : it)));
  return node;
}

/**
 * Leaves the page alone if nothing has changed, so that selected text stays selected.
 * @param {string} id
 * @param {Node[]} children
 */
export function show(id, ...children) {
  const parent = byId(id);
  const isSame = children.every((child, index) => child.isEqualNode(parent.childNodes.item(index)));
  if (!isSame || children.length !== parent.childNodes.length) parent.replaceChildren(...children);
}

/** @param {string} text */
export function remark(text) {
  return element("p", "quiet", text);
}

/**
 * @param {string[]} names The headings of the columns of text
 * @param {string[]} figures The headings of the columns of figures, which follow them
 * @param {string[][]} rows
 * @param {string} ifEmpty
 */
export function table(names, figures, rows, ifEmpty) {
  if (rows.length === 0) return remark(ifEmpty);
  /** @type {(tag: string, cells: string[]) => HTMLElement} */
  const row = (tag, cells) =>
    element("tr", "", ...cells.map((it, at) => element(tag, at < names.length ? "name" : "", it)));
  const head = element("thead", "", row("th", [...names, ...figures]));
  return element("table", "", head, element("tbody", "", ...rows.map((it) => row("td", it))));
}
