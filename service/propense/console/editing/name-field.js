// The name of a new experiment or catalogue.

import { el } from "../shared/dom.js";
import { field } from "./fields.js";

/** Enter calls `next`, since a name alone is half a form. */
export function nameField(label, help, next, value = "") {
  function onkeydown(event) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    next();
  }

  const input = el("input", { value, autocomplete: "off", onkeydown });
  return field(label, input, `${help} Letters, digits, _ . and -.`, (text) => {
    if (/^[^./]/.test(text.trim()) && !text.includes("/")) return text.trim();
    throw new Error("Give a name that starts with a letter or a digit, without /.");
  });
}

export const experimentNameField = (next, value) =>
  nameField("Name", "What your app sends as experiment.", next, value);
