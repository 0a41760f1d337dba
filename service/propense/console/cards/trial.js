// The running trial: its live verdict and guardrails, beside the buttons that settle it.

import { el, hint, named, renew, verdictBadge } from "../shared/dom.js";
import { table } from "../shared/tables.js";
import { amount, championName, count, moment, relative, signed, trial } from "../shared/words.js";
import { gainFigures, noun, outlook } from "./gains.js";
import { liftInterval } from "./intervals.js";

export function trialCard(actions) {
  const [title, body] = [el("div"), el("div")];
  let shown;
  const promote = el("button", { onclick: () => actions.promote(shown) }, "Promote");
  const end = el("button", { onclick: actions.endTrial }, "End trial");
  const heading = el(
    "div",
    { class: "heading" },
    title,
    el("div", { class: "actions" }, promote, end),
  );
  const node = el("section", { class: "card", "aria-label": "Trial", hidden: true }, heading, body);

  function show(config, verdict) {
    node.hidden = !(config.challenger && verdict);
    if (node.hidden) return;
    shown = verdict;
    promote.classList.toggle("primary", verdict.overall.tone === "good");
    end.classList.toggle("primary", verdict.overall.tone === "bad");
    const automatic = config.challenger.automatic && " It promotes or ends itself on proof.";
    renew(
      title,
      el("h2", {}, `Challenger: ${trial(config)}`),
      hint(`Against ${championName(config)}, since version ${verdict.since_version}.`, automatic),
    );
    const harm = harms(verdict).map((text) => el("p", { class: "notice" }, text));
    const gain = gainFigures(verdict, verdict.gain.relative, "on the challenger's share");
    renew(
      body,
      harm,
      gain,
      outcomes(config, verdict),
      reasons(config, verdict),
      method(verdict),
      soFar(verdict),
    );
  }

  return { node, show };
}

const isHarmed = (guardrail) => guardrail.verdict === "worse" && !guardrail.safe;

/** A sentence for each guardrail that is proved worse. */
export const harms = ({ guardrails }) =>
  Object.entries(guardrails)
    .filter(([, one]) => isHarmed(one))
    .map(([name, one]) => `It is proved to harm the guardrail ${name}. ${one.reason}`);

function outcomes(config, verdict) {
  const guardrails = Object.entries(verdict.guardrails).map(([name, one]) => [
    [named(name), hint(`guardrail; ${config.metrics[name]?.better} is better`)],
    one,
  ]);
  const all = [["Reward", verdict], ...guardrails];
  const rank = ([, one]) => (one !== verdict && isHarmed(one) ? 0 : 1);
  const rows = all
    .sort((a, b) => rank(a) - rank(b))
    .map(([label, one]) => [
      label,
      [verdictBadge(one.words), one !== verdict && hint(one.words.sentences)],
      count(one.rows),
      [signed(one.gain.value), one.gain.relative != null && hint(relative(one.gain.relative))],
      one.rows ? liftInterval(one.gain) : "no data",
    ]);
  return table(["Outcome", "Verdict", "Rows", "Gain", "95% interval"], rows);
}

function reasons(config, verdict) {
  const told = harms(verdict).join(" ");
  const others = verdict.words.sentences.filter((one) => !told.includes(one.replace(/^\S+: /, "")));
  // An automatic trial's own sentence already has what keeps a guardrail from being safe.
  const waiting =
    verdict.waiting_for ??
    (verdict.overall.tone === "bad" ? "" : verdict.overall.sentences.join(" "));
  const next = [waiting, told ? "" : outlook(verdict, config)].filter(Boolean).join(" ");
  return [...others.map((one) => el("p", {}, one)), next && el("p", {}, el("strong", {}, next))];
}

const method = ({ method: name, per, closed_through: through }) =>
  hint(
    `The gain is the challenger's mean less the champion's, for each ${noun(per)}. `,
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
      `The mean for each ${noun(per)}, of the champion's ${count(standing.champion_draws)} and the `,
      `challenger's ${count(standing.challenger_draws)}, if every open window closed now. `,
      "Purchases and refunds that are still to come may change the order.",
    ),
  ];
}
