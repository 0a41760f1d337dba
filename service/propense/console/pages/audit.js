// The audit trail, of everything or of one experiment.

import { call } from "../shared/api.js";
import { el, fill, hint, named, reporting } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { cataloguePageOf, moment, pageOf } from "../shared/words.js";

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
  ];
  return { title, content };
}

const row = ({ time, actor, action, experiment, model, catalogue, version, changed }) => [
  moment(time),
  named(actor),
  action,
  [
    experiment ? el("a", { href: pageOf(experiment) }, experiment) : model && `model ${model}`,
    catalogue && el("a", { href: cataloguePageOf(catalogue) }, `catalogue ${catalogue}`),
    version && hint(`version ${version}`),
  ],
  changed.join(", "),
];
