// Searches a catalogue, and takes an item off the shelves or puts it back.

import { call, cataloguePath, itemPath } from "../shared/api.js";
import { badge, card, el, fill, reporting } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { counted } from "../shared/words.js";
import { describeItem } from "./describe.js";

const PAGE = 20;

export function itemsCard(name, onChange) {
  const input = el("input", {
    type: "search",
    "aria-label": "Find items",
    placeholder: "Words of an id or a feature",
  });
  const [list, tally] = [el("div"), el("p", { class: "hint", role: "status" })];
  const failure = el("p", { class: "error", role: "alert" });
  const more = el(
    "button",
    { onclick: reporting(failure, () => extend(found)) },
    "Show more items",
  );
  let found; // of the latest search, whose cursor is null once it has reached the end

  const search = () =>
    extend((found = { words: input.value, items: new Map(), cursor: "0", limit: 0 }));

  async function extend(own) {
    own.limit += PAGE;
    fill(tally, "Searching…");
    while (own.cursor && own.items.size <= own.limit && own === found) {
      const query = new URLSearchParams({ search: own.words, cursor: own.cursor, limit: PAGE + 1 });
      const page = await call("GET", `${cataloguePath(name)}/items?${query}`);
      for (const item of page.items) own.items.set(item.id, item);
      own.cursor = page.cursor;
    }
    if (own !== found) return;
    const shown = [...own.items.values()].slice(0, own.limit);
    more.hidden = own.items.size <= own.limit;
    fill(list, shown.length > 0 && table(["Item", "State"], shown.map(row), "items"));
    fill(
      tally,
      shown.length
        ? `${counted(shown.length, "item")}${more.hidden ? "" : " so far"}`
        : "No item matches.",
    );
  }

  function row(item) {
    const [state, button] = [el("span"), el("button", { onclick: reporting(failure, toggle) })];

    function show() {
      const action = item.available ? "Take off" : "Put back";
      fill(state, !item.available && badge("bad", "Not shown"));
      fill(button, action).setAttribute("aria-label", `${action} ${item.id}`);
    }

    async function toggle() {
      // The whole item is replaced, so it is read afresh, lest a newer price be undone.
      const changed = {
        ...(await call("GET", itemPath(name, item.id))),
        available: !item.available,
      };
      await call("POST", `${cataloguePath(name)}/items`, { items: [changed] });
      Object.assign(item, changed);
      show();
      await onChange();
    }

    show();
    return [describeItem(item), [state, " ", button]];
  }

  const form = el(
    "form",
    { class: "actions tools", role: "search", onsubmit: reporting(failure, search) },
    input,
    el("button", {}, "Search"),
  );
  const node = card(
    "Items",
    form,
    failure,
    list,
    el("div", { class: "actions tools" }, more, tally),
  );
  return { node, search };
}
