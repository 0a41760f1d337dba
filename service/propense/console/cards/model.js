// What a contextual model has learned: which fields matter, and which arm wins for whom.

import { badge, card, el, hint, named, renew } from "../shared/dom.js";
import { longTable } from "../shared/tables.js";
import { amount, count, counted, percent, shortly, signed } from "../shared/words.js";

const MOST_FIELDS = 24;

const sure = (effects) => effects.filter((effect) => effect.sure);

/** The fields that there is evidence for, under `auto` or a linear model. */
export function tellingFields({ model, arms }) {
  if (!model || model.fields_that_matter) return model?.fields_that_matter ?? [];
  return [...new Set(arms.flatMap((arm) => sure(arm.effects)).map(({ field }) => field))];
}

export function modelCard() {
  const [fields, note] = [el("div"), hint()];
  const [segments, effects] = [
    longTable("visitors", "Visitors"),
    longTable("arms' effects", "Arm"),
  ];
  segments.node.className = "wraps";
  effects.node.className = "text";
  const node = card("Who likes what", fields, segments.node, effects.node, note);

  function show({ model, arms, config }) {
    // A catalogue's ranker makes no claims about fields. The catalogue's page previews a shelf.
    node.hidden =
      !model || (Boolean(config.catalogue) && model.kind != null && !model.fields_that_matter);
    if (node.hidden) return;
    const [best, found] = [model.best_arms ?? [], effectRows(arms, model.feature_effects)];
    [segments.node.hidden, effects.node.hidden] = [!best.length, !found.length];
    renew(fields, fieldLists(model));
    segments.show(segmentColumns(new Set(config.blocked)), best);
    effects.show(EFFECT_COLUMNS, found);
    const isEmpty = !model.fields_that_matter && !found.length;
    renew(
      note,
      !model.pulls
        ? "The model has had nothing to learn from yet."
        : isEmpty
          ? `In ${counted(Math.round(model.pulls), "pull")}, no field has shown an effect beyond chance.`
          : `These are a model's estimates from ${counted(Math.round(model.pulls), "pull")}, and no verdict.`,
    );
  }

  return { node, show };
}

function fieldLists(model) {
  const lists = [
    ["These change which arm is best", model.fields_that_matter, "good"],
    ["These affect all arms alike", model.fields_that_affect_all_arms, ""],
    ["These have shown no effect", model.fields_that_do_not_matter, ""],
    ["Too early to tell", model.fields_undecided, ""],
    ["It reads these", !model.fields_that_matter && model.context_fields, ""],
    ["These are partly left out", model.left_out, "bad"],
  ].filter(([, fields]) => fields?.length);
  return el("dl", { class: "fields" }, lists.map(fieldList));
}

function fieldList([heading, fields, tone]) {
  const badges = fields.slice(0, MOST_FIELDS).map((name) => badge(tone, named(name)));
  const more = fields.length > MOST_FIELDS && ` and ${count(fields.length - MOST_FIELDS)} more`;
  return el("div", {}, el("dt", {}, heading), el("dd", {}, badges, more));
}

const visitors = ({ when }) =>
  Object.entries(when).map(condition).join(" and ") || "Everyone together";

function segmentColumns(blocked) {
  const best = ({ arm, runner_up: next }) => [
    named(arm),
    blocked.has(arm) && [
      badge("bad", "blocked"),
      next && !blocked.has(next) && hint("next is ", named(next)),
    ],
  ];
  return [
    {
      heading: "Visitors",
      by: (one) => (one.share < 1 ? visitors(one) : ""),
      cell: (one) => named(visitors(one)),
    },
    { heading: "Share", by: (one) => one.share, cell: (one) => percent(one.share) },
    { heading: "Best arm", by: (one) => one.arm, cell: best },
    { heading: "Its reward", by: (one) => one.reward, cell: (one) => amount(one.reward) },
    { heading: "Next best", cell: (one) => amount(one.runner_up_reward) },
  ];
}

function condition([field, value]) {
  if (value?.constructor !== Object) return `${field} is ${shortly(value)}`;
  const words = ([word, one]) => `${word} ${typeof one === "number" ? amount(one) : shortly(one)}`;
  return `${field} ${Object.entries(value).map(words).join(", ")}`;
}

/** A linear model's effects that chance does not explain, for each arm and for the arms' features. */
const effectRows = (arms, ofFeatures) =>
  [...arms, { id: "Any arm, by its features", effects: ofFeatures }]
    .map(({ id, effects }) => ({ id, effects: sure(effects) }))
    .filter(({ effects }) => effects.length);

const withSign =
  (sign) =>
  ({ effects }) =>
    effects
      .filter(({ effect }) => sign * effect > 0)
      .map((one) => el("div", {}, named(cause(one)), ` (${signed(one.effect)})`));

const EFFECT_COLUMNS = [
  { heading: "Arm", by: ({ id }) => id, cell: ({ id }) => named(id) },
  { heading: "Earns more when", cell: withSign(1) },
  { heading: "Earns less when", cell: withSign(-1) },
];

function cause({ field, value, squared }) {
  if (value != null) return `${field} is ${value}`;
  return squared ? `${field} is at either extreme` : `${field} is high`;
}
