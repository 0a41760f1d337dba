// The running trial: its live verdict and guardrails, beside the buttons that settle it.

import { el, hint, named, renew, verdictBadge } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { amount, championName, count, moment, signed, trial } from "../shared/words.js";
import { liftInterval } from "./intervals.js";

export function trialCard(actions) {
  const [title, body] = [el("div"), el("div")];
  let isProven = false;
  const promote = el("button", { onclick: () => actions.promote(isProven) }, "Promote");
  const end = el("button", { onclick: actions.endTrial }, "End trial");
  const heading = el("div", { class: "heading" }, title, el("div", { class: "actions" }, promote, end));
  const node = el("section", { class: "card", "aria-label": "Trial", hidden: true }, heading, body);

  function show(config, verdict) {
    node.hidden = !(config.challenger && verdict);
    if (node.hidden) return;
    isProven = verdict.overall.tone === "good";
    promote.classList.toggle("primary", isProven);
    const automatic = config.challenger.automatic && " It promotes or ends itself on proof.";
    renew(
      title,
      el("h2", {}, `Challenger: ${trial(config)}`),
      hint(`Against ${championName(config)}, since version ${verdict.since_version}.`, automatic),
    );
    renew(body, outcomes(config, verdict), reasons(verdict), method(verdict), soFar(verdict));
  }

  return { node, show };
}

function outcomes(config, verdict) {
  const guardrails = Object.entries(verdict.guardrails).map(([name, one]) => [
    [named(name), hint(`guardrail; ${config.metrics[name]?.better} is better`)],
    one,
  ]);
  const rows = [["Reward", verdict], ...guardrails].map(([label, one]) => [
    label,
    [verdictBadge(one.words), one !== verdict && hint(one.words.sentences)],
    count(one.rows),
    [signed(one.gain.value), one.gain.relative != null && hint(relative(one.gain))],
    one.rows ? liftInterval(one.gain) : "no data",
  ]);
  return table(["Outcome", "Verdict", "Rows", "Gain", "95% interval"], rows);
}

const relative = (gain) => `${signed(100 * gain.relative)}%`;

const reasons = ({ waiting_for: waiting, words }) => [
  waiting && el("p", {}, el("strong", {}, waiting)),
  ...words.sentences.map((one) => el("p", {}, one)),
];

const method = ({ method: name, per, closed_through: through }) =>
  hint(
    `The gain is the challenger's mean less the champion's, for each ${per}. `,
    `The method is ${name}, which allows any number of looks. `,
    through && `It covers the decisions that had closed by ${moment(through)}.`,
  );

function soFar({ so_far: standing, per }) {
  if (!standing) return null;
  const metrics = Object.entries(standing.metrics).map(([name, one]) => [named(name), one]);
  const rows = [["Reward", standing.reward], ...metrics].map(([label, one]) => [
    label,
    amount(one.champion),
    amount(one.challenger),
    one.gain ? liftInterval(one.gain) : "too few to say",
  ]);
  return [
    el("h3", {}, "So far, which is no verdict"),
    table(["Outcome", "Champion", "Challenger", "Gain so far, with its 95% interval"], rows),
    hint(
      `The mean for each ${per}, of the champion's ${count(standing.champion_draws)} and the `,
      `challenger's ${count(standing.challenger_draws)}, if every open window closed now. `,
      "Purchases and refunds that are still to come may change the order.",
    ),
  ];
}
