// Numbers, times and policies, as people read them.

export const count = (value) => value.toLocaleString("en");

export const amount = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const policyName = (policy) =>
  policy.type === "model" ? `model ${policy.name}` : policy.type;

export const trial = ({ policy, share }) => `${policyName(policy)} at ${amount(100 * share)}%`;

export const TROUBLE = {
  rewards_stopped: "Rewards have stopped",
  rewards_late: "Rewards are late",
  archive_behind: "The archive is behind",
  sticky_units_full: "Sticky units are full",
  requests_refused: "Requests are refused",
};

export const pageOf = (name) => `#/experiments/${encodeURIComponent(name)}`;
