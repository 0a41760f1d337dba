// All the experiments, or how to make the first.

import { call } from "../shared/api.js";
import { badge, el, hint } from "../shared/dom.js";
import { longTable } from "../shared/tables.js";
import { TROUBLE, championName, count, counted, pageOf, trial } from "../shared/words.js";

const COLUMNS = [
  {
    heading: "Experiment",
    by: ({ name }) => name,
    cell: ({ name }) => el("a", { href: pageOf(name) }, name),
  },
  {
    heading: "Policy",
    by: ({ config }) => config.policy.type,
    cell: ({ config }) => [championName(config), config.challenger && hint("against ", trial(config))],
  },
  {
    heading: "Arms",
    by: ({ config }) => config.arms.length,
    cell: ({ config }) => (config.arms.length ? count(config.arms.length) : "not fixed"),
  },
  { heading: "Decisions", by: (one) => one.decisions, cell: (one) => count(one.decisions) },
  { heading: "Rewards", by: (one) => one.rewards, cell: (one) => count(one.rewards) },
  { heading: "State", by: (one) => 2 * one.trouble.length + (one.recent_decisions > 0), cell: state },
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

function state({ trouble, decisions, recent_decisions: recent }) {
  const problems = [...new Set(trouble.map(({ code }) => TROUBLE[code]))];
  if (problems.length) return problems.map((words) => badge("bad", words));
  return recent ? badge("good", "Running") : badge("", decisions ? "Idle" : "No traffic yet");
}

function firstSteps() {
  const base = new URL(".", location.href);
  const body = `'{"experiment": "headline", "key": "user-17"}'`;
  const step = (text, detail) => el("li", {}, el("p", {}, text), detail);
  return [
    el("h2", {}, "No experiments yet"),
    el(
      "p",
      {},
      "An experiment is one choice that your app makes again and again, such as which ",
      "headline to show. Its arms are the options. Propense moves traffic to those that earn most.",
    ),
    el(
      "ol",
      {},
      step([
        el("a", { href: "#/new" }, "Create an experiment"),
        " named headline, with a few arms.",
      ]),
      step("Ask for an arm on each page view.", el("pre", {}, `curl ${base}choose -d ${body}`)),
      step("Report each click.", el("pre", {}, `curl ${base}reward -d ${body}`)),
    ),
    hint(
      "If the service has keys, add -H 'x-api-key: KEY'. To see it all with simulated ",
      "visitors, run propense demo.",
    ),
  ];
}
