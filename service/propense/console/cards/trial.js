// The running trial: its live verdict and guardrails, beside the buttons that settle it.

import { badge, el, hint, named, renew } from "../shared/dom.js";
import { liftInterval } from "./intervals.js";
import { table } from "../shared/tables.js";
import { VERDICTS, amount, championName, count, moment, signed, trial } from "../shared/words.js";

const guardrailsThat = (test) => (verdict) =>
  Object.keys(verdict.guardrails).filter((name) => test(verdict.guardrails[name]));

/** Those that are proved worse, and by the estimate more so than their margin allows. */
export const harmed = guardrailsThat(
  ({ verdict, gain, margin }) => verdict === "worse" && Math.abs(gain?.value ?? Infinity) > margin,
);

export const unsafe = guardrailsThat(({ safe }) => !safe);

export const trafficNeeded = ({ more_rows_needed: rows }) =>
  rows ? `About ${count(rows)} more rows would settle it, if the estimate holds.` : null;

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
    isProven = verdict.verdict === "better" && !unsafe(verdict).length;
    promote.classList.toggle("primary", isProven);
    const automatic = config.challenger.automatic && " It promotes or ends itself on proof.";
    renew(
      title,
      el("h2", {}, `Challenger: ${trial(config)}`),
      hint(`Against ${championName(config)}, since version ${verdict.since_version}.`, automatic),
    );
    renew(body, outcomes(config, verdict), reasons(verdict), lost(verdict), method(verdict));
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
    [badge(...VERDICTS[one.verdict]), one !== verdict && safety(one)],
    count(one.rows),
    [signed(one.gain.value), one.gain.relative != null && hint(relative(one.gain))],
    one.rows ? liftInterval(one.gain) : "no data",
  ]);
  return table(["Outcome", "Verdict", "Rows", "Gain", "95% interval"], rows);
}

const relative = (gain) => `${signed(100 * gain.relative)}%`;

const safety = ({ safe, margin }) =>
  hint(`${safe ? "Safe" : "Not proved safe"}, within ${amount(margin)}`);

function reasons(verdict) {
  const { reason, waiting_for: waiting, guardrails } = verdict;
  const withheld = Object.entries(guardrails).filter(([, one]) => one.verdict === "not_estimable");
  const told = [reason, ...withheld.map(([name, one]) => `${name}: ${one.reason}`)];
  // What it waits for often quotes one of the reasons.
  const others = told.filter((text) => !waiting?.includes(text.replace(/^[^ ]+: /, "")));
  return [waiting && el("p", {}, el("strong", {}, waiting)), ...others.map((one) => el("p", {}, one))];
}

function lost(verdict) {
  const ofSide = ([side, kinds]) => {
    const some = Object.entries(kinds).filter(([, values]) => values);
    const listed = some.map(([kind, values]) => `${count(values)} ${kind}`).join(", ");
    return listed && `The ${side} lost values: ${listed}. `;
  };
  const sentences = Object.entries(verdict.lost).map(ofSide).filter(Boolean);
  return sentences.length > 0 && el("p", {}, sentences);
}

const method = ({ method: name, per, closed_through: through }) =>
  hint(
    `The gain is the challenger's mean less the champion's, for each ${per}. `,
    `The method is ${name}, which allows any number of looks. `,
    through && `It covers the decisions that had closed by ${moment(through)}.`,
  );
