// All the experiments, or how to make the first.

import { call } from "./api.js";
import { el, fill, hint, table } from "./dom.js";
import { TROUBLE, count, pageOf, policyName, trial } from "./words.js";

export async function listPage() {
  const body = el("div", { class: "card" });
  let shown;

  async function refresh() {
    const { experiments } = await call("GET", "experiments");
    if (JSON.stringify(experiments) === shown) return;
    shown = JSON.stringify(experiments);
    const focused = body.contains(document.activeElement) && document.activeElement.href;
    const headings = ["Experiment", "Policy", "Arms", "Decisions", "Rewards", "State"];
    fill(body, experiments.length ? table(headings, experiments.map(row)) : firstSteps());
    [...body.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
  }

  await refresh();
  const create = el("a", { class: "button primary", href: "#/new" }, "New experiment");
  const heading = el("div", { class: "heading" }, el("h1", {}, "Experiments"), create);
  return { title: "Experiments", content: [heading, body], refresh };
}

function row({ name, config, decisions, rewards, trouble }) {
  const badge = (kind, text) => el("span", { class: `badge ${kind}` }, text);
  const calm = decisions ? badge("good", "No trouble") : badge("", "No traffic yet");
  return [
    el("a", { href: pageOf(name) }, name),
    [policyName(config.policy), config.challenger && hint("against ", trial(config.challenger))],
    config.arms.length ? count(config.arms.length) : "not fixed",
    count(decisions),
    count(rewards),
    trouble.length ? trouble.map(({ code }) => badge("bad", TROUBLE[code])) : calm,
  ];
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
