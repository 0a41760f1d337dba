// Builds elements. A child that is text stays text: the console never parses markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) content.append(child);
  element.replaceChildren(content);
  return element;
}

export const el = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, ...children) =>
  el("section", { class: "card", "aria-label": title }, el("h2", {}, title), children);

export const hint = (...children) => el("p", { class: "hint" }, children);

/** On a narrow screen a row becomes a block, in which each cell shows its column's heading. */
export function table(headings, rows) {
  const cell = (content, column) =>
    column
      ? el("td", { "data-heading": headings[column] }, content)
      : el("th", { scope: "row" }, content);
  return el(
    "table",
    {},
    el(
      "thead",
      {},
      el(
        "tr",
        {},
        headings.map((text) => el("th", { scope: "col" }, text)),
      ),
    ),
    el(
      "tbody",
      {},
      rows.map((row) => el("tr", {}, row.map(cell))),
    ),
  );
}

/** Runs an action, and shows why it failed in `place`. */
export const reporting = (place, action) => async (event) => {
  event?.preventDefault();
  fill(place);
  try {
    await action();
  } catch (error) {
    fill(place, error.message);
  }
};
