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

export const badge = (kind, text) => el("span", { class: `badge ${kind}` }, text);

/** The service's own words for a verdict. */
export const verdictBadge = ({ tone, label }) => badge(tone, label[0].toUpperCase() + label.slice(1));

/** A name that users chose. It cannot reorder the text around it. */
export const named = (text) => el("bdi", { class: "name" }, text);

/** Like `fill`, for what is refreshed: it leaves equal content alone, and keeps a link's focus. */
export function renew(element, ...children) {
  const fresh = fill(element.cloneNode(), children);
  if (fresh.isEqualNode(element)) return;
  const focused = element.contains(document.activeElement) && document.activeElement.textContent;
  element.replaceChildren(...fresh.childNodes);
  const controls = focused ? [...element.querySelectorAll("a, button")] : [];
  controls.find((one) => one.textContent === focused)?.focus({ preventScroll: true });
}

/** Labelled figures, side by side. Each is [label, value, note]. */
export const figures = (entries) =>
  el(
    "dl",
    { class: "figures" },
    entries.map(([label, value, note]) =>
      el("div", {}, el("dt", {}, label), el("dd", {}, value, note && hint(note))),
    ),
  );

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
