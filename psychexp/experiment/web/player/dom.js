/** Build elements. All text goes into text nodes, so none is parsed as HTML. */

const MIN_LONG_TEXT_LENGTH = 500; // from which lines are aligned to their start, and not centred

/** @param {string} id */
export function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number>} properties
 * @param {(Node | string)[]} children
 */
export function createElement(tag, properties = {}, children = []) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * Return a block with the lines of `text`. A tab separates columns, which run from left to right.
 * @param {string} text
 * @param {string} className
 */
export function createText(text, className = "") {
  const dir = document.body.dir;
  const lines = text.split("\n").map((line) => {
    const columns = line.split("\t").map((column) => createElement("p", { dir }, [column]));
    return columns.length > 1 ? createElement("div", { className: "columns" }, columns) : columns[0];
  });
  const lengthClass = text.length >= MIN_LONG_TEXT_LENGTH ? "long" : "";
  return createElement("div", { className: `text ${lengthClass} ${className}` }, lines);
}

/** @param {number} durationMs */
export function sleep(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}
