// Looks up one user, shows what they were shown and what they did, and erases them.
// The id stays out of the address, and so out of the browser's history.

import { field, submitting } from "../editing/fields.js";
import { call, idPath, requireAdmin } from "../shared/api.js";
import { card, el, fill, hint, named, reporting } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { counted, pageOf } from "../shared/words.js";

export async function usersPage() {
  await requireAdmin();
  const input = el("input", { required: true, autofocus: true, autocomplete: "off" });
  const unit = field("Unit", input, "Any of the user's ids, as your app sends it.");
  const [found, news] = [
    el("div"),
    el("p", { class: "notice good", role: "status", tabindex: -1 }),
  ];
  const problem = el("p", { class: "error", role: "alert" });

  async function lookUp() {
    for (const part of [found, news, problem]) fill(part);
    const person = await call("GET", `units/${idPath(unit.value())}`);
    const erase = el(
      "button",
      { onclick: reporting(problem, () => eraseAll(person)) },
      "Erase this user",
    );
    fill(found, summary(person, erase, problem), timeline(person));
  }

  async function eraseAll({ unit: id, ids }) {
    if (
      !confirm(
        `Erase ${id}, with ${counted(ids.length, "id")}, from every experiment? This cannot be undone.`,
      )
    )
      return;
    await call("DELETE", `units/${idPath(id)}`);
    fill(found);
    fill(
      news,
      "Erased from Redis. Now run ",
      el("code", {}, "propense erase"),
      " on the log.",
    ).focus();
  }

  const { submit, failure } = submitting(() => ({ unit }), lookUp);
  const form = el(
    "form",
    { class: "card", onsubmit: submit },
    unit.node,
    failure,
    el("button", { class: "primary" }, "Look up"),
  );
  return {
    title: "Users",
    content: [el("div", { class: "heading" }, el("h1", {}, "Users")), form, news, found],
  };
}

const each = (names) => names.map((name, place) => [place > 0 && " · ", named(name)]);
const link = (name) => el("a", { href: pageOf(name) }, name);

const summary = ({ ids, sticky_arms: sticky }, erase, problem) =>
  card(
    "Who they are",
    el("p", {}, "Stored as ", each(ids)),
    Object.entries(sticky).map(([name, arms]) =>
      el("p", {}, "In ", link(name), " they keep ", each(arms)),
    ),
    erase,
    hint("Erasing removes their ids, events, contexts and sticky arms. Totals do not change."),
    problem,
  );

const SHOWN = { true: "Was shown", false: "Has yet to see", null: "May have seen" };

function timeline({ events, decisions }) {
  const row = ({ time }, ...cells) => [
    Date.parse(time),
    new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }),
    ...cells,
  ];
  const rows = [
    ...events.map((one) =>
      row(
        one,
        ["Did ", named(one.name)],
        [one.item && named(one.item), one.value !== 1 && hint(`value ${one.value}`)],
      ),
    ),
    ...decisions.map((one) =>
      row(one, [`${SHOWN[one.shown]}, in `, link(one.experiment)], each(one.arms)),
    ),
  ].sort((a, b) => b[0] - a[0]);
  return card(
    "What happened",
    rows.length
      ? table(
          ["When", "What", "Arms or item"],
          rows.map((cells) => cells.slice(1)),
          "text",
        )
      : el("p", {}, "Nothing recent is kept under this id. Check its spelling."),
    hint("The latest 100 events, and the latest 100 decisions that are still remembered."),
  );
}
