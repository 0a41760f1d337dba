// Asks for an admin key.

import { key } from "./api.js";
import { el } from "./dom.js";
import { field } from "./fields.js";

export function keyPage(refusal, retry) {
  const input = el("input", {
    type: "password",
    autofocus: true,
    required: true,
    pattern: "[!-~]+",
  });
  const entry = field("Admin key", input, "A read key will do for looking. Only this tab keeps it.");
  if (refusal.status === 403) entry.refuse(refusal.message);
  else if (key.get()) entry.refuse("The service does not know that key.");
  key.forget();

  function submit(event) {
    event.preventDefault();
    key.set(input.value);
    retry();
  }

  const form = el(
    "form",
    { class: "card slim", onsubmit: submit },
    el("h1", {}, "Sign in"),
    entry.node,
    el("button", { class: "primary" }, "Continue"),
  );
  return { title: "Sign in", content: form };
}
