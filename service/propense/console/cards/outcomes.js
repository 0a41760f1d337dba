// The smaller cards of an experiment: its holdout, metrics, slots and reward delays.

import { card, el, figures, hint, named, verdictBadge } from "../shared/dom.js";
import { durationText, shareText } from "../shared/quantities.js";
import { table } from "../shared/tables.js";
import { amount, count, percent, policyName, roughDuration, signed } from "../shared/words.js";
import { isPersonal } from "./answers.js";
import { liftInterval } from "./intervals.js";

const MOST_ARMS = 8;

export const outcomeCards = (report) => [
  report.config.holdout && holdoutCard(report),
  report.metrics.length > 0 && metricsCard(report),
  report.slots.length > 0 && slotsCard(report),
  report.delays.rewards > 0 && delaysCard(report),
];

function holdoutCard({ holdout, config }) {
  const { share, policy } = config.holdout;
  const who = `${shareText(share)} of the units always get ${policyName(policy)}.`;
  if (!holdout)
    return card("Holdout", el("p", {}, who), hint("The gain shows once decisions have closed."));
  return card(
    "Holdout",
    figures([
      ["The holdout earns", amount(holdout.holdout_mean)],
      ["The rest earn", amount(holdout.rest_mean)],
      ["Gain", [signed(holdout.gain.value), verdictBadge(holdout.words)]],
    ]),
    liftInterval(holdout.gain),
    holdout.words.sentences.map((one) => el("p", {}, one)),
    hint(
      `${who} Figures are for each ${holdout.per}, from ${count(holdout.rows)} closed rows since `,
      `version ${holdout.since_version}. The 95% interval is approximate.`,
    ),
  );
}

function metricsCard({ metrics, arms, config }) {
  const busiest = [...arms].sort((a, b) => b.pulls - a.pulls).slice(0, MOST_ARMS);
  const meanOf = (metric, arm) => (Object.hasOwn(metric.by_arm, arm) ? metric.by_arm[arm] : null);
  const one = (metric) => {
    const { better, guardrail } = config.metrics[metric.name];
    const note = `${better} is better${guardrail ? "; a guardrail" : ""}`;
    const known = busiest.filter(({ id }) => meanOf(metric, id) != null);
    return [
      [named(metric.name), hint(note)],
      [el("strong", {}, amount(metric.mean)), hint(`in ${count(metric.decisions)} decisions`)],
      known.map(({ id }) => el("div", {}, named(id), `: ${amount(meanOf(metric, id))}`)),
    ];
  };
  const hasArms = metrics.some((metric) => Object.keys(metric.by_arm).length);
  const headings = ["Metric", "Mean", ...(hasArms ? ["By arm"] : [])];
  const rows = metrics.map((metric) => one(metric).slice(0, headings.length));
  return card(
    "Metrics",
    table(headings, rows, "text"),
    hint("These are of the decisions that have closed."),
  );
}

function slotsCard(report) {
  const bar = (share) => el("span", { class: "bar", style: { width: `${100 * share}%` } });
  const rows = report.slots.map(({ id, visibility }) => [
    named(id),
    el("span", { class: "interval" }, el("span", {}, bar(visibility)), percent(visibility)),
  ]);
  return card(
    "Slots",
    table(["Slot", "How much it is seen"], rows),
    hint(
      "As a share of the best slot, estimated from the rewards. ",
      isPersonal(report) &&
        "If the first slots also get the arms that suit each visitor, the gaps are overstated.",
    ),
  );
}

function delaysCard({ delays, config }) {
  const window = durationText(config.reward_window_s);
  return card(
    "Reward delays",
    figures([
      ["Half come within", roughDuration(delays.median_s)],
      ["90% within", roughDuration(delays.p90_s)],
      ["99% within", roughDuration(delays.p99_s)],
    ]),
    hint(
      `The window of ${window} has cut off ${percent(delays.cut_off ?? 0)} of the rewards that `,
      "were sent by decision id.",
    ),
  );
}
