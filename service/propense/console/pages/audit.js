// The audit trail, of everything or of one experiment, and the form that erases a unit.

import { field, submitting } from "../editing/fields.js";
import { call } from "../shared/api.js";
import { card, el, fill, hint, named, reporting } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { moment, pageOf } from "../shared/words.js";

const PAGE = 50;
const HEADINGS = ["When", "Key", "Did", "To", "Changed"];

export async function auditPage(name) {
  const [body, failure] = [el("div"), el("p", { class: "error", role: "alert" })];
  const older = el("button", { onclick: reporting(failure, () => load(events)) }, "Show older");
  let events = [];

  async function load(shown) {
    const query = new URLSearchParams({ limit: PAGE });
    if (name) query.set("experiment", name);
    if (shown.length) query.set("before", shown.at(-1).id);
    const page = (await call("GET", `audit?${query}`)).events;
    [events, older.hidden] = [[...shown, ...page], page.length < PAGE];
    const nothing = el("p", {}, "Nothing has been changed yet.");
    fill(body, events.length ? table(HEADINGS, events.map(row), "text") : nothing);
  }

  await load([]);
  const title = name ? `Audit trail of ${name}` : "Audit trail";
  const back = name && el("a", { class: "button", href: pageOf(name) }, "Back to the experiment");
  const content = [
    el("div", { class: "heading" }, el("h1", {}, title), back),
    el("section", { class: "card", "aria-label": "Changes" }, body, older, failure),
    !name && erasureCard(() => load([])),
  ];
  return { title, content };
}

const row = ({ time, actor, action, experiment, model, version, changed }) => [
  moment(time),
  named(actor),
  action,
  [
    experiment ? el("a", { href: pageOf(experiment) }, experiment) : model && `model ${model}`,
    version && hint(`version ${version}`),
  ],
  changed.join(", "),
];

function erasureCard(onErased) {
  const unit = field("Unit", el("input", { required: true, autocomplete: "off" }), "", (text) => {
    // A browser would take these two for steps in a path.
    if (/^\.\.?$/.test(text)) throw new Error("Erase this unit through the API.");
    return text;
  });
  const result = el("p", { role: "status" });
  const { submit, failure } = submitting(
    () => ({ unit }),
    async () => {
      fill(result);
      if (!confirm(`Erase ${unit.value()} from every experiment? This cannot be undone.`)) return;
      await call("DELETE", `units/${encodeURIComponent(unit.value())}`);
      fill(result, "Erased from Redis. Now run ", el("code", {}, "propense erase"), " on the log.");
      await onErased();
    },
  );
  const form = el("form", { onsubmit: submit }, unit.node, failure, el("button", {}, "Erase"));
  const note = hint("This removes a person's id, contexts and sticky arms. Totals do not change.");
  return card("Erase a unit", note, form, result);
}
