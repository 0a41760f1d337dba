// What a contextual model has learned: which fields matter, and which arm wins for whom.

import { badge, card, el, hint, named } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { amount, count, percent, shortly, signed } from "../shared/words.js";

const [MOST_FIELDS, MOST_ARMS, MOST_EFFECTS] = [24, 12, 3];
const LEAST_SHARE = 0.2; // of the strongest effect; smaller ones are mostly noise

export function modelCard({ model, arms }) {
  if (!model) return null;
  const isAuto = Boolean(model.fields_that_matter);
  const lists = [
    ["These change which arm is best", model.fields_that_matter, "good"],
    ["These affect all arms alike", model.fields_that_affect_all_arms, ""],
    ["These have shown no effect", model.fields_that_do_not_matter, ""],
    ["Too early to tell", model.fields_undecided, ""],
    ["These are in use", !isAuto && model.context_fields, ""],
    ["These are partly left out", model.left_out, "bad"],
  ].filter(([, fields]) => fields?.length);
  return card(
    "Who likes what",
    el("dl", { class: "fields" }, lists.map(fieldList)),
    model.best_arms?.length > 0 && segments(model.best_arms),
    effects(arms, model.feature_effects),
    hint(
      model.pulls
        ? `These are a model's estimates from ${count(model.pulls)} pulls, and no verdict.`
        : "The model has had nothing to learn from yet.",
    ),
  );
}

function fieldList([heading, fields, tone]) {
  const badges = fields.slice(0, MOST_FIELDS).map((name) => badge(tone, named(name)));
  const more = fields.length > MOST_FIELDS && ` and ${count(fields.length - MOST_FIELDS)} more`;
  return el("div", {}, el("dt", {}, heading), el("dd", {}, badges, more));
}

function segments(bestArms) {
  const rows = bestArms.map(({ when, share, arm, reward, runner_up_reward: next }) => [
    named(Object.entries(when).map(condition).join(" and ") || "Everyone together"),
    percent(share),
    named(arm),
    amount(reward),
    amount(next),
  ]);
  return table(["Visitors", "Share", "Best arm", "Its reward", "Next best"], rows, "wraps");
}

function condition([field, value]) {
  if (value?.constructor !== Object) return `${field} is ${shortly(value)}`;
  const words = ([word, one]) => `${word} ${typeof one === "number" ? amount(one) : shortly(one)}`;
  return `${field} ${Object.entries(value).map(words).join(", ")}`;
}

/** A linear model's strongest effects, for its busiest arms and for the arms' features. */
function effects(arms, ofFeatures) {
  const least = (all) => LEAST_SHARE * Math.max(...all.map(({ effect }) => Math.abs(effect)));
  const strongest = (all, sign) =>
    all
      .filter(({ effect }) => sign * effect > least(all))
      .sort((a, b) => sign * (b.effect - a.effect))
      .slice(0, MOST_EFFECTS)
      .map((one) => el("div", {}, named(cause(one)), ` (${signed(one.effect)})`));
  const busiest = arms.filter((arm) => arm.effects.length).sort((a, b) => b.pulls - a.pulls);
  const rows = [
    ...busiest.slice(0, MOST_ARMS).map((arm) => [named(arm.id), arm.effects]),
    ...(ofFeatures.length ? [["Any arm, by its features", ofFeatures]] : []),
  ].map(([label, all]) => [label, strongest(all, 1), strongest(all, -1)]);
  return rows.length > 0 && table(["Arm", "Earns more when", "Earns less when"], rows, "text");
}

function cause({ field, value, squared }) {
  if (value != null) return `${field} is ${value}`;
  return squared ? `${field} is at either extreme` : `${field} is high`;
}
