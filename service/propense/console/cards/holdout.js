// What the experiment earns over its holdout.

import { card, el, hint, verdictBadge } from "../shared/dom.js";
import { shareText } from "../shared/quantities.js";
import { amount, count, policyName, quoted } from "../shared/words.js";
import { gainFigures, noun, outlook } from "./gains.js";

export const holdoutShare = ({ gain, holdout_mean: mean }) =>
  mean && gain.value != null ? gain.value / Math.abs(mean) : null;

export function holdoutCard({ holdout, config }) {
  if (!config.holdout) return null;
  const { share, policy } = config.holdout;
  const plain = { uniform: "arms at random", popular: "the most popular items" }[policy.type];
  const who = `${shareText(share)} of the users always get ${plain ?? (policy.arm ? quoted(policy.arm) : policyName(policy))}.`;
  const waiting = outlook(holdout, config);
  if (!holdout) return card("Holdout", el("p", {}, who, " ", waiting));
  const means =
    holdout.rest_mean != null &&
    `Each ${noun(holdout.per)} of the holdout earns ${amount(holdout.holdout_mean)}, and each of the rest ${amount(holdout.rest_mean)}. `;
  const rest = holdout.total_gain && Math.round(holdout.total_gain / holdout.gain.value);
  const whose = rest ? `among the ${count(rest)} not held out` : "";
  return card(
    "Holdout",
    el("p", {}, verdictBadge(holdout.words), " ", holdout.reason, waiting && ` ${waiting}`),
    gainFigures(holdout, holdoutShare(holdout), whose),
    hint(
      `${who} `,
      means,
      holdout.rest_visits != null &&
        `They have made ${amount(holdout.holdout_visits)} and ${amount(holdout.rest_visits)} visits each. `,
      `The figures are from ${count(holdout.rows)} closed rows since version ${holdout.since_version}, and the interval is approximate.`,
    ),
  );
}
