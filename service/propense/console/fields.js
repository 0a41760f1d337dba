// Labelled inputs that show their own errors. A field is {node, value, refuse}.

import { el, fill, hint } from "./dom.js";

let made = 0;

export function field(label, input, help, parse = (text) => text) {
  const id = `field-${++made}`;
  const error = el("p", { class: "error", id: `${id}-error` });
  const notes = el("div", { id: `${id}-notes` }, error, help && hint(help));
  input.id = id;
  input.setAttribute("aria-describedby", notes.id);
  const self = {
    node: el("div", { class: "field" }, el("label", { for: id }, label), input, notes),
    refuse(message) {
      fill(error, message);
      input.setAttribute("aria-invalid", Boolean(message));
      if (message) input.closest("details")?.setAttribute("open", "");
    },
    value() {
      try {
        return parse(input.value);
      } catch (cause) {
        throw Object.assign(new Error(cause.message), { field: self });
      }
    },
  };
  return self;
}

/** An empty one has the value `blank`. */
export function numberField(label, value, help, blank) {
  const input = el("input", { value, placeholder: blank ?? "", autocomplete: "off" });
  return field(label, input, help, (text) => {
    if (!text.trim()) return blank;
    if (Number.isFinite(Number(text))) return Number(text);
    throw new Error("Give a number, such as 0.5 or 600.");
  });
}

export function jsonField(label, value, help) {
  const text = Object.keys(value).length ? JSON.stringify(value) : "";
  const input = el("textarea", { rows: 2, spellcheck: "false" }, text);
  return field(label, input, help, (typed) => JSON.parse(typed.trim() || "{}"));
}

/** An arm on each line: its id or, if a bare line could not hold it, a JSON object. */
export function armsField(label, arms, help) {
  const isObject = (text) => /^{\s*["']/.test(text);
  const isPlain = (arm) =>
    typeof arm === "string" && arm === arm.trim() && !isObject(arm) && !/[\n\r]/.test(arm);
  const line = (arm) => (isPlain(arm) ? arm : JSON.stringify(arm.id ? arm : { id: arm }));
  const input = el("textarea", { rows: 6, spellcheck: "false" }, arms.map(line).join("\n"));
  return field(label, input, help, (text) =>
    text
      .split("\n")
      .map((one) => one.trim())
      .filter(Boolean)
      .map((one) => (isObject(one) ? JSON.parse(one) : one)),
  );
}

/**
 * A form's handler, which puts each of the service's complaints beside the field that it names.
 * `fields` maps a path in the request to a field, or to a group whose `parts(path)` lists its own.
 */
export function submitting(fields, action) {
  const failure = el("p", { class: "notice", role: "alert", tabindex: -1 });
  let busy = false;

  async function submit(event) {
    event.preventDefault();
    if (busy) return;
    const paths = Object.entries(fields).flatMap(([path, one]) =>
      one.parts ? one.parts(path) : [[path, one]],
    );
    for (const [, one] of paths) one.refuse("");
    fill(failure);
    busy = true;
    try {
      await action();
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
  return error.message.split(/; (?=[\w.]+: )/).filter((complaint) => {
    const [, path = "", problem] = complaint.match(/^([\w.]+): (.*)/s) ?? [];
    const owner = [...fields.keys()].findLast((known) => `${path}.`.startsWith(`${known}.`));
    fields.get(owner)?.refuse(owner === path ? problem : complaint);
    return !owner;
  });
}
