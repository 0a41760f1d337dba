// All the catalogues, and the form that loads one.

import { loadCard } from "../catalogue/load.js";
import { call } from "../shared/api.js";
import { el, hint } from "../shared/dom.js";
import { longTable } from "../shared/tables.js";
import { cataloguePageOf, count, moment } from "../shared/words.js";

const COLUMNS = [
  {
    heading: "Catalogue",
    by: ({ name }) => name,
    cell: ({ name }) => el("a", { href: cataloguePageOf(name) }, name),
  },
  { heading: "Items", by: (one) => one.items, cell: (one) => count(one.items) },
  { heading: "Available", by: (one) => one.available, cell: (one) => count(one.available) },
  {
    heading: "Changed",
    by: (one) => Date.parse(one.revision),
    cell: (one) => moment(one.revision),
  },
];

export async function cataloguesPage() {
  const all = longTable("catalogues", "Catalogue");
  const list = el("div", { class: "card" }, all.node);
  const load = loadCard(null, (name) => (location.hash = cataloguePageOf(name)));

  async function refresh() {
    const { catalogues } = await call("GET", "catalogues");
    list.hidden = !catalogues.length;
    all.show(COLUMNS, catalogues);
  }

  await refresh();
  const title = el(
    "div",
    {},
    el("h1", {}, "Catalogues"),
    hint("The items that a shelf recommends from."),
  );
  const content = [el("div", { class: "heading" }, title), list, load.node];
  return { title: "Catalogues", content, refresh, isUnsaved: load.isUnsaved };
}
