// The smaller cards of an experiment: its events, metrics, slots and reward delays.

import { card, el, figures, hint, named } from "../shared/dom.js";
import { durationText } from "../shared/quantities.js";
import { table } from "../shared/tables.js";
import { amount, count, percent, roughDuration, unmatched } from "../shared/words.js";
import { isPersonal } from "./answers.js";

const MOST_ARMS = 8;

export const outcomeCards = (report) => [
  Object.keys(report.events).length > 0 && eventsCard(report),
  report.metrics.length > 0 && metricsCard(report),
  report.slots.length > 0 && slotsCard(report),
  report.delays.rewards > 0 && delaysCard(report),
];

function eventsCard({ events }) {
  const rows = Object.entries(events).map(([name, counts]) => [
    named(name),
    count(counts.matched),
    unmatched(counts).map(([number, why]) => el("div", {}, `${count(number)} ${why}`)),
  ]);
  return card(
    "Events",
    table(["Event", "Matched", "Did not match"], rows, "text"),
    hint(
      "These are the events that it names. ",
      el("a", { href: "#/events" }, "See all that arrive"),
      ".",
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
      delays.cut_off == null
        ? `No reward has come since the window was set to ${window}.`
        : `The window of ${window} has cut off ${percent(delays.cut_off)} of its rewards, not counting those sent by key.`,
    ),
  );
}
