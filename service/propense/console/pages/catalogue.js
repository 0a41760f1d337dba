// One catalogue: its items, the shelves that it gives, and the form that adds to it.

import { itemsCard } from "../catalogue/items.js";
import { loadCard } from "../catalogue/load.js";
import { shelfCard } from "../catalogue/shelf.js";
import { call, cataloguePath } from "../shared/api.js";
import { el, hint, renew, reporting } from "../shared/dom.js";
import { count, counted, moment } from "../shared/words.js";

export async function cataloguePage(name) {
  const [subtitle, failure] = [hint(), el("p", { class: "notice", role: "alert" })];

  async function refresh() {
    const { items, available, revision } = await call("GET", cataloguePath(name));
    renew(
      subtitle,
      `${counted(items, "item")} · ${count(available)} available · changed ${moment(revision)}`,
    );
  }

  async function remove() {
    if (!confirm(`Delete ${name} and all its items?`)) return;
    await call("DELETE", cataloguePath(name));
    location.hash = "#/catalogues";
  }

  const [{ experiments }] = await Promise.all([call("GET", "experiments"), refresh()]);
  const shelves = experiments.filter(({ config }) => config.catalogue === name);
  const items = itemsCard(name, refresh);
  const load = loadCard(name, () => Promise.all([refresh(), items.search()]));
  await items.search();
  const buttons = el(
    "div",
    { class: "actions" },
    el(
      "a",
      {
        class: shelves.length ? "button" : "button primary",
        href: `#/new/shelf/${encodeURIComponent(name)}`,
      },
      "New shelf",
    ),
    !shelves.length && el("button", { onclick: reporting(failure, remove) }, "Delete"),
  );
  const heading = el(
    "div",
    { class: "heading" },
    el("div", {}, el("h1", {}, name), subtitle),
    buttons,
  );
  const content = [
    heading,
    failure,
    shelves.length > 0 && shelfCard(name, shelves),
    items.node,
    load.node,
  ];
  return { title: name, content, refresh, isUnsaved: load.isUnsaved };
}
