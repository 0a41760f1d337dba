// Numbers, times and policies, as people read them.

import { UNITS } from "./quantities.js";

export const count = (value) => Math.round(value).toLocaleString("en");

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const amount = (value) =>
  value == null ? "–" : value.toLocaleString("en", { maximumSignificantDigits: 3 });

export const signed = (value) => (value > 0 ? "+" : "") + amount(value);

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** An estimated probability, which is never shown as certain. */
export const chance = (share) => (share > 0.99 ? "over 99%" : `${Math.round(100 * share)}%`);

export function roughDuration(seconds) {
  const [unit, size] = UNITS.find(([, length]) => seconds >= 2 * length) ?? UNITS.at(-1);
  const options = { style: "unit", unit, maximumSignificantDigits: 2 };
  return (seconds / size).toLocaleString("en", options);
}

export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Beside a `rival` of its own type, a policy is named with the parameters in which they differ. */
export function policyName(policy, rival) {
  const { type, ...parameters } = policy;
  const name = type === "model" ? `model ${policy.name}` : type;
  const differs = ([key, value]) =>
    key !== "name" && JSON.stringify(value) !== JSON.stringify(rival[key]);
  const own = rival?.type === type ? Object.entries(parameters).filter(differs) : [];
  const listed = own.map(([key, value]) => `${key} ${shortly(value)}`);
  return own.length ? `${name} (${listed.join(", ")})` : name;
}

export const championName = ({ policy, challenger }) => policyName(policy, challenger?.policy);

export const challengerName = ({ policy, challenger }) => policyName(challenger.policy, policy);

export const trial = (config) =>
  `${challengerName(config)} at ${amount(100 * config.challenger.share)}%`;

/** Any value of a configuration, in a line. */
export function shortly(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value ?? "none");
  return value == null ? "none" : text.length > 120 ? `${text.slice(0, 120)}…` : text;
}

export function listed(names, most = 8) {
  const others = names.length - most;
  return names.slice(0, most).join(", ") + (others > 0 ? ` and ${count(others)} more` : "");
}

export const quoted = (text) => `“${shortly(text)}”`;

export const idOf = (arm) => arm.id ?? arm;

/** A gain as a share of what it is a gain over. */
export const relative = (share) => `${signed(100 * share)}%`;

const UNMATCHED = {
  no_decision: "had no earlier decision for their unit",
  not_shown: "had only a deferred decision, which was not activated",
  item_not_shown: "were for an item that the unit had not been shown",
  late: "came after the window had closed",
  nothing_to_undo: "had no earlier purchase to take back",
  already_rewarded: "came after another, where only the first counts",
  out_of_range: "had a value outside the range",
  refused: "were for a decision that lacked the metric, or was full",
};

/** Each reason for which some events did not count, as [how many, why]. */
export const unmatched = (counts) =>
  Object.entries(UNMATCHED).flatMap(([reason, why]) =>
    counts[reason] ? [[counts[reason], why]] : [],
  );

export const troubleName = (code, { rewards }) =>
  code === "rewards_stopped" && !rewards ? "No reward has counted yet" : TROUBLE[code];

export const troubleNames = (report) => [
  ...new Set(report.trouble.map(({ code }) => troubleName(code, report))),
];

const TROUBLE = {
  rewards_stopped: "Rewards have stopped",
  all_arms_blocked: "Every arm is blocked",
  unknown_arm_blocked: "A blocked arm may be misspelt",
  rewards_late: "Rewards are late",
  archive_behind: "The archive is behind",
  events_out_of_range: "Events are out of range",
  model_stale: "The model is stale",
  sticky_units_full: "Sticky units are full",
  requests_refused: "Requests are refused",
  redis_nearly_full: "Redis is nearly full",
  replicas_missing: "A Redis replica is missing",
  metric_late: "A metric's values are late",
  values_clipped: "Values are clipped",
  holdout_without_units: "The holdout has no units",
  activation_depends_on_arm: "Activation depends on the arm",
  slots_interact: "The slots affect each other",
};

export const pageOf = (name) => `#/experiments/${encodeURIComponent(name)}`;

export const cataloguePageOf = (name) => `#/catalogues/${encodeURIComponent(name)}`;
