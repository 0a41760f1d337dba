// Previews a user's shelf, with the reason for each item. Nothing is logged or learned.

import { usualSlots } from "../connect/plan.js";
import { choiceField, row, submitting, textField, valuesOf } from "../editing/fields.js";
import { call, itemPath } from "../shared/api.js";
import { card, el, fill, hint } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { percent } from "../shared/words.js";
import { describeItem } from "./describe.js";

// By retriever, from the most personal.
const REASONS = {
  neighbours: "Others with the same items chose it",
  lately: "It goes with their latest items",
  like: "It goes with the page's item",
  alike: "It has features of their items",
  model: "A trained model picked it",
  earning: "It earns more than expected",
  trending: "It is trending",
  popular: "It is popular",
  new: "It is new",
  random: "It was picked at random, to learn about it",
  all: "There are few items, so all are candidates",
};
const MOST_REASONS = 3;

/** `shelves` are the summaries of the experiments that show this catalogue. */
export function shelfCard(catalogue, shelves) {
  const fields = {
    experiment: choiceField(
      "Experiment",
      shelves[0].name,
      Object.fromEntries(shelves.map(({ name }) => [name, name])),
    ),
    unit: textField("Unit", "", "A user's id. If empty, a newcomer."),
  };
  const result = el("div", { role: "status" });

  async function preview() {
    const request = valuesOf(fields);
    const { config } = shelves.find(({ name }) => name === request.experiment);
    const { slots } = await call("POST", "preview", {
      ...request,
      slots: usualSlots({ config, slots: [] }),
    });
    const picks = [];
    for (const { arms } of slots)
      picks.push(...arms.filter(({ arm }) => !picks.some((one) => one.arm === arm)).slice(0, 1));
    const items = await Promise.all(picks.map(({ arm }) => call("GET", itemPath(catalogue, arm))));
    const rows = picks.map((pick, place) => [
      describeItem(items[place]),
      reasons(pick),
      percent(pick.probability),
    ]);
    fill(
      result,
      table(["Item", "Why", "Chance in its slot"], rows, "text"),
      hint(
        "This is the likeliest item for each slot. A real shelf is drawn by these chances, and a held-out user gets the holdout's.",
      ),
    );
  }

  const { submit, failure } = submitting(() => fields, preview);
  const form = el(
    "form",
    { onsubmit: submit },
    row(fields.experiment, fields.unit),
    failure,
    el("button", {}, "Preview"),
  );
  return card("Preview a shelf", form, result);
}

function reasons({ found_by: retrievers }) {
  const known = Object.keys(REASONS).filter((one) => retrievers.includes(one));
  const [first, ...others] = known.slice(0, MOST_REASONS).map((one) => REASONS[one]);
  return [first ?? "A policy names it", others.map((one) => hint(one))];
}
