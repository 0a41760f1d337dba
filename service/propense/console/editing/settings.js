// A field for each setting of an experiment, and the cards that they stand in.

import { card, el, hint } from "../shared/dom.js";
import { armsField } from "./arms-field.js";
import {
  boxField,
  choiceField,
  durationField,
  field,
  jsonField,
  numberField,
  partsOf,
  row,
  shareField,
  textField,
  valuesOf,
} from "./fields.js";
import { policyField } from "./policy.js";

const AGGREGATIONS = {
  first: "count the first",
  sum: "add them up",
  mean: "take their average",
  last: "count the last",
  max: "count the highest",
};
const MODES = { live: "live: the policy chooses", shadow: "shadow: the app's baseline is served" };
const METHODS = {
  "": "by the range",
  exact: "exact: assumes least",
  asymptotic: "asymptotic: sooner, and for revenue",
};
const HISTORY = { "": "under auto or a model", true: "always", false: "never" };
const PLAIN_POLICIES = ["uniform", "fixed", "scores", "popular"];

/** `described` has each setting's schema, and `choices` the policies' schemas and the models. */
export function settingFields(config, described, choices) {
  const quantity = (kind, key, label, help = described[key].description) =>
    kind(label, config[key], help, described[key].default ?? null);
  return {
    arms: armsField(
      "Arms",
      config.arms,
      'One on each line. With features, write {"id": "a", "features": {"topic": "sport"}}.',
    ),
    catalogue: textField("Or a catalogue", config.catalogue ?? "", "Its items are then the arms."),
    exclude_after: armsField(
      "Events that bar an item",
      config.exclude_after,
      "A user is never again shown the item of such an event. One on each line.",
      2,
    ),
    blocked: armsField("Blocked arms", config.blocked, "Nobody gets these. One on each line.", 2),
    caps: jsonField(
      "Caps",
      config.caps,
      'By arm, as {"half": {"share": 0.1}, "voucher": {"count": 500, "per_s": 86400}}.',
    ),
    policy: policyField("Policy", config.policy, choices),
    floor: quantity(shareField, "floor", "Floor", "The share that is spread evenly over all arms."),
    mode: choiceField("Mode", config.mode, MODES),
    reward_window_s: quantity(durationField, "reward_window_s", "Reward window"),
    default_reward: quantity(numberField, "default_reward", "Default reward"),
    reward_range: rangeField("reward", config.reward_range),
    reward_aggregation: choiceField("Of several rewards", config.reward_aggregation, AGGREGATIONS),
    clip_rewards: boxField("Clip a reward outside the range", config.clip_rewards),
    reward_events: eventsField("Events that are rewards", config.reward_events),
    history: historyField(config.history),
    metrics: metricsField(config.metrics),
    challenger: challengerField(config.challenger, choices),
    holdout: holdoutField(config.holdout, choices),
    sticky_s: quantity(durationField, "sticky_s", "A unit keeps its arm for", "Empty for never."),
    max_sticky_units: quantity(numberField, "max_sticky_units", "Most sticky units"),
    half_life_s: quantity(durationField, "half_life_s", "Half-life"),
    forget_arms_after_s: quantity(durationField, "forget_arms_after_s", "Forget arms after"),
    initial_counts: jsonField(
      "Initial counts",
      config.initial_counts,
      'What arms earned elsewhere, as {"a": {"pulls": 1000, "reward_sum": 40}}.',
    ),
    notes: jsonField("Notes", config.notes, "A JSON object, for your own use."),
  };
}

/** `beforeArms` and `afterArms` are more content for the first card. */
export function settingCards(fields, config, beforeArms, afterArms) {
  const folded = (title, open, ...content) =>
    el("details", { class: "card", open: Boolean(open) }, el("summary", {}, title), content);
  const hasEntries = (...objects) => objects.some((one) => Object.keys(one).length);
  return [
    card("Choices", beforeArms, fields.arms.node, afterArms),
    folded("Catalogue", config.catalogue, fields.catalogue.node, fields.exclude_after.node),
    card("Policy", fields.policy.node, row(fields.floor, fields.mode)),
    card(
      "Rewards",
      row(fields.reward_window_s, fields.default_reward, fields.reward_aggregation),
      fields.reward_range.node,
      fields.clip_rewards.node,
      fields.reward_events.node,
    ),
    card("Trial", fields.challenger.node),
    folded("Metrics and guardrails", hasEntries(config.metrics), fields.metrics.node),
    folded(
      "Users: sticky arms and a holdout",
      config.sticky_s || config.holdout,
      row(fields.sticky_s, fields.max_sticky_units),
      fields.history.node,
      fields.holdout.node,
    ),
    folded(
      "Forgetting and initial counts",
      config.half_life_s || hasEntries(config.initial_counts),
      row(fields.half_life_s, fields.forget_arms_after_s),
      fields.initial_counts.node,
    ),
    folded(
      "Blocked arms, caps and notes",
      hasEntries(config.blocked, config.caps, config.notes),
      fields.blocked.node,
      fields.caps.node,
      fields.notes.node,
    ),
  ];
}

const eventsField = (label, events) =>
  jsonField(label, events ?? {}, 'Names and multipliers, as {"purchase": 1, "refund": -1}.');

function historyField(history) {
  const one = choiceField("Read each unit's past", String(history ?? ""), HISTORY);
  const chosen = one.value;
  return Object.assign(one, { value: () => JSON.parse(chosen()) });
}

function rangeField(noun, range) {
  const ends = ["Lowest", "Highest"].map((end, at) =>
    numberField(`${end} ${noun}`, range[at], "", at),
  );
  return {
    ends,
    node: row(...ends),
    value: () => ends.map((end) => end.value()),
    parts: (path) => [[path, ends[0]], ...partsOf(ends, `${path}.`)],
  };
}

/** A policy that may be none, with further fields that show once there is one. */
function withPolicy(policy, more, ...nodes) {
  const details = el("div", { hidden: !policy.select.value }, nodes);
  policy.select.addEventListener("change", () => (details.hidden = !policy.select.value));
  return {
    node: el("div", {}, policy.node, details),
    value: () => policy.value() && valuesOf({ policy, ...more }),
    parts: (path) => [[path, policy.parts(path)[0][1]], ...partsOf({ policy, ...more }, `${path}.`)],
  };
}

function challengerField(challenger, choices) {
  const share = shareField("Share", challenger?.share ?? 0.1, "Of the traffic.", 0.1);
  const method = choiceField("Method of the verdict", challenger?.method ?? "", METHODS);
  const automatic = boxField(
    "Automatic",
    challenger?.automatic,
    "Promote it once it is proved better and safe. End it once it is proved worse or harmful.",
  );
  const least = durationField(
    "Run for at least",
    challenger?.min_duration_s,
    "Before an automatic promotion. If empty, a sticky unit's time, up to 7 days.",
    null,
  );
  const policy = policyField("Challenger", challenger?.policy, choices, true);
  const more = { share, method, automatic, min_duration_s: least };
  return withPolicy(policy, more, row(share, method, least), automatic.node);
}

function holdoutField(holdout, choices) {
  const schemas = new Map(PLAIN_POLICIES.map((type) => [type, choices.schemas.get(type)]));
  const share = shareField("Held out", holdout?.share ?? 0.05, "The share of the units.", 0.05);
  const salt = textField("Salt", holdout?.salt, "Picks the units. By default, the name.");
  const policy = policyField("The holdout's policy", holdout?.policy, { schemas }, true);
  return withPolicy(policy, { share, salt }, row(share, salt));
}

function metricsField(metrics) {
  const [list, entries] = [el("div"), new Set()];

  function add(name, metric) {
    const entry = metricEntry(name, metric, entries, () => {
      entries.delete(entry);
      entry.node.remove();
    });
    entries.add(entry);
    list.append(entry.node);
    return entry;
  }

  for (const [name, metric] of Object.entries(metrics)) add(name, metric);
  const onclick = () => add("", { range: [0, 1], better: "higher" }).naming.input.focus();
  return {
    node: el(
      "div",
      {},
      hint("Further outcomes, such as complaints. They are measured, and not learned from."),
      list,
      el("p", {}, el("button", { type: "button", onclick }, "Add a metric")),
    ),
    value: () =>
      Object.fromEntries([...entries].map((one) => [one.naming.value(), valuesOf(one.fields)])),
    parts: (path) =>
      [...entries].flatMap(({ naming, fields }) => {
        const own = `${path}.${naming.input.value.trim()}`;
        return [[own, naming], ...partsOf(fields, `${own}.`)];
      }),
  };
}

function metricEntry(name, metric, entries, remove) {
  const naming = field("Metric", el("input", { value: name, autocomplete: "off" }), "", (typed) => {
    const alike = [...entries].filter((one) => one.naming.input.value.trim() === typed.trim());
    if (typed.trim() && alike.length === 1) return typed.trim();
    throw new Error("Give each metric a name of its own.");
  });
  const fields = {
    range: rangeField("value", metric.range),
    better: choiceField("It is better if", metric.better, { higher: "higher", lower: "lower" }),
    aggregation: choiceField("Of several values", metric.aggregation, {
      "": "as for rewards",
      ...AGGREGATIONS,
    }),
    guardrail: boxField("Guardrail", metric.guardrail, "A challenger must be proved safe for it."),
    margin: numberField(
      "Margin",
      metric.margin,
      "The harm that a guardrail tolerates. If empty, a tenth of the champion's mean.",
      null,
    ),
    window_s: durationField("Its window", metric.window_s, "If empty, the reward's.", null),
    events: eventsField("Its events", metric.events),
  };
  const node = el(
    "fieldset",
    {},
    row(naming, ...fields.range.ends, fields.better, fields.aggregation),
    row(fields.guardrail, fields.margin, fields.window_s),
    fields.events.node,
    el("button", { type: "button", class: "plain", onclick: remove }, "Remove this metric"),
  );
  return { node, naming, fields };
}
