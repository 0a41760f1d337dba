// Labelled inputs that show their own errors.
// A field is {node, value, refuse}. A group has `parts(path)` in place of `refuse`.

import { el, fill, hint } from "../shared/dom.js";
import {
  durationText,
  parseDuration,
  parseJson,
  parseNumber,
  parseShare,
  shareText,
} from "../shared/quantities.js";
import { asSentence } from "./complaints.js";

let made = 0;

/** `write` puts a limit that the service names as the field has its values. */
export function field(label, input, help, parse = (text) => text, write = String) {
  const id = `field-${++made}`;
  const error = el("p", { class: "error", id: `${id}-error` });
  const notes = el("div", { id: `${id}-notes` }, error, help && hint(help));
  input.id = id;
  input.setAttribute("aria-describedby", notes.id);
  const caption = el("label", { for: id }, label);
  const isBox = input.type === "checkbox";
  const self = {
    input,
    node: el("div", { class: isBox ? "field box" : "field" }, caption, input, notes),
    refuse(message) {
      fill(error, message && asSentence(message, write));
      input.setAttribute("aria-invalid", Boolean(message));
      if (message) input.closest("details")?.setAttribute("open", "");
    },
    value() {
      try {
        return parse(isBox ? input.checked : input.value);
      } catch (cause) {
        throw Object.assign(new Error(cause.message), { field: self });
      }
    },
  };
  return self;
}

/** An empty one has the value `blank`. One that is left alone keeps its value to the last digit. */
const quantityField = (write, read) => (label, value, help, blank) => {
  const [shown, placeholder] = [value, blank].map((one) => (one == null ? "" : write(one)));
  const input = el("input", { value: shown, placeholder, autocomplete: "off" });
  return field(
    label,
    input,
    help,
    (text) => {
      if (!text.trim()) return blank;
      return text === shown ? value : read(text.trim());
    },
    write,
  );
};

export const numberField = quantityField(String, parseNumber);
export const shareField = quantityField(shareText, parseShare);
export const durationField = quantityField(durationText, parseDuration);

/** An empty one is null. */
export const textField = (label, value, help) =>
  field(label, el("input", { value, autocomplete: "off" }), help, (text) => text || null);

export const boxField = (label, checked, help) =>
  field(label, el("input", { type: "checkbox", checked }), help);

/** `options` maps each value to its words. The value "" is read as null. */
export function choiceField(label, value, options, help) {
  const option = ([one, words]) => el("option", { value: one, selected: one === value }, words);
  const select = el("select", {}, Object.entries(options).map(option));
  return field(label, select, help, (text) => text || null);
}

export function jsonField(label, value, help) {
  const text = Object.keys(value).length ? JSON.stringify(value) : "";
  const input = el("textarea", { rows: 2, spellcheck: "false" }, text);
  return field(label, input, help, (typed) => {
    if (!/^\s*({|$)/.test(typed)) throw new Error("Give a JSON object, in braces.");
    try {
      return parseJson(typed.trim() || "{}");
    } catch (cause) {
      throw new Error(`This is not valid JSON: ${cause.message}`);
    }
  });
}

export const row = (...fields) => el("div", { class: "row" }, ...fields.map((one) => one.node));

/** The values of some named fields, as an object. */
export const valuesOf = (fields) =>
  Object.fromEntries(Object.entries(fields).map(([name, one]) => [name, one.value()]));

/** Each of some named fields with its path in a request, those of groups included. */
export const partsOf = (fields, prefix = "") =>
  Object.entries(fields).flatMap(([name, one]) =>
    one.parts ? one.parts(prefix + name) : [[prefix + name, one]],
  );

/** A form's handler, which puts each of the service's complaints beside the field that it names. */
export function submitting(fieldsNow, action) {
  const failure = el("p", { class: "notice", role: "alert", tabindex: -1 });
  let busy = false;

  async function submit(event) {
    event.preventDefault();
    if (busy) return;
    const paths = partsOf(fieldsNow());
    for (const [, one] of paths) one.refuse("");
    fill(failure);
    busy = true;
    try {
      await action(event.submitter);
    } catch (error) {
      fill(failure, place(error, new Map(paths)).join(" "));
      (event.target.querySelector("[aria-invalid=true]") ?? failure).focus();
    }
    busy = false;
  }

  return { submit, failure };
}

/** Returns the complaints that belong to no field. */
function place(error, fields) {
  if (error.field) {
    error.field.refuse(error.message);
    return [];
  }
  const paths = [...fields.keys()].sort((a, b) => b.length - a.length);
  const ownerOf = (text) =>
    paths.find((path) => text.startsWith(`${path}:`) || text.startsWith(`${path}.`));
  // A semicolon parts two complaints only where a field's path follows it.
  const complaints = [];
  for (const part of error.message.split("; ")) {
    if (!complaints.length || ownerOf(part)) complaints.push(part);
    else complaints.push(`${complaints.pop()}; ${part}`);
  }
  return complaints.flatMap((complaint) => {
    const owner = ownerOf(complaint);
    if (!owner) return asSentence(complaint);
    fields.get(owner).refuse(complaint.slice(owner.length + 1).trim());
    return [];
  });
}

/** Returns a function that says whether any control in a form now differs from how it began. */
export function watchEdits(form) {
  const state = () =>
    JSON.stringify(
      [...form.querySelectorAll("input:not([type=radio]), select, textarea")].map((one) =>
        one.type === "checkbox" ? one.checked : one.value,
      ),
    );
  const first = state();
  return () => state() !== first;
}
