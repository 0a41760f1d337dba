// All the experiments, or how to make the first.

import { JOBS } from "../editing/jobs.js";
import { call } from "../shared/api.js";
import { badge, el, hint } from "../shared/dom.js";
import { longTable } from "../shared/tables.js";
import { championName, count, counted, pageOf, trial, troubleNames } from "../shared/words.js";

const COLUMNS = [
  {
    heading: "Experiment",
    by: ({ name }) => name,
    cell: ({ name }) => el("a", { href: pageOf(name) }, name),
  },
  {
    heading: "Policy",
    by: ({ config }) => config.policy.type,
    cell: ({ config }) => [
      championName(config),
      config.challenger && hint("against ", trial(config)),
    ],
  },
  {
    heading: "Arms",
    by: ({ config }) => config.arms.length,
    cell: ({ config }) =>
      config.arms.length
        ? count(config.arms.length)
        : config.catalogue
          ? "a catalogue"
          : "not fixed",
  },
  { heading: "Decisions", by: (one) => one.decisions, cell: (one) => count(one.decisions) },
  { heading: "Rewards", by: (one) => one.rewards, cell: (one) => count(one.rewards) },
  {
    heading: "State",
    by: (one) => 2 * one.trouble.length + (one.recent_decisions > 0),
    cell: state,
  },
];

export async function listPage() {
  const [all, summary] = [longTable("experiments", "State"), hint()];
  const [full, empty] = [all.node, firstSteps()].map((one) => el("div", { class: "card" }, one));

  async function refresh() {
    const { experiments } = await call("GET", "experiments");
    const troubled = experiments.filter((one) => one.trouble.length).length;
    [full.hidden, empty.hidden] = [!experiments.length, experiments.length > 0];
    summary.textContent = experiments.length
      ? `${counted(experiments.length, "experiment")}, ${count(troubled)} in trouble`
      : "";
    all.show(COLUMNS, experiments);
  }

  await refresh();
  const create = el("a", { class: "button primary", href: "#/new" }, "New experiment");
  const title = el("div", {}, el("h1", {}, "Experiments"), summary);
  const heading = el("div", { class: "heading" }, title, create);
  return { title: "Experiments", content: [heading, full, empty], refresh };
}

function state(report) {
  const { decisions, recent_decisions: recent } = report;
  const problems = troubleNames(report);
  if (problems.length) return problems.map((words) => badge("bad", words));
  return recent ? badge("good", "Running") : badge("", decisions ? "Idle" : "No traffic yet");
}

function firstSteps() {
  const start = ([id, { title, about }]) =>
    el("a", { href: `#/new/${id}` }, el("strong", {}, title), el("span", { class: "hint" }, about));
  return [
    el("h2", {}, "No experiments yet"),
    el(
      "p",
      {},
      "An experiment is one choice that your app makes again and again. Its arms are the options, ",
      "and Propense moves traffic to those that earn most. Start from a job, and get code to copy:",
    ),
    el("div", { class: "jobs" }, Object.entries(JOBS).map(start)),
    hint("To see it all with simulated visitors, run propense demo."),
  ];
}
