// The buttons that change an experiment. Each asks first, and then says what happened.

import { harms } from "../cards/trial.js";
import { change } from "../editing/changing.js";
import { differences, same } from "../editing/differences.js";
import { el, fill } from "../shared/dom.js";
import { challengerName, listed, quoted } from "../shared/words.js";

// What a rollback leaves as it is.
const KEPT = /^(blocked|challenger\.automatic)/;

/** `shown()` gives the report that the user is looking at. Only its version is ever changed. */
export function changing(shown, refresh) {
  const failure = el("p", { class: "notice", role: "alert", tabindex: -1 });
  const success = el("p", { class: "notice news", role: "status", tabindex: -1 });
  let toldOf; // the version that those speak of

  /** `remains` gives, for the report after it, whatever the change has left as it was. */
  async function act(question, done, request, remains = () => "") {
    const { name, version } = shown();
    if (!confirm(question)) return;
    for (const message of [failure, success]) fill(message);
    try {
      const after = await change({ name, version, method: "POST", ...request });
      if (!after) return void (location.hash = "#/");
      toldOf = after.version;
      const isNew = after.version > version;
      const left = remains(after);
      const unchanged = left ? "Nothing was changed." : "It was already so.";
      fill(success, isNew ? `${done} This is version ${toldOf}.` : unchanged, left && ` ${left}`);
      success.classList.toggle("good", !left);
    } catch (error) {
      toldOf = error.newer?.version ?? version;
      fill(failure, error.message, error.newer && " Look at it again before you act.");
    }
    (success.textContent ? success : failure).focus();
    await refresh().catch(() => {}); // The page's own refresh reports an outage.
  }

  const hasOnly = (policy) => (newer) =>
    newer && !newer.config.challenger && same(newer.config.policy, policy);

  /** If the challenger is shown as proven, the service checks that it still is. */
  function promote(verdict) {
    const { config } = shown();
    const [contender, isProven] = [challengerName(config), verdict.overall.tone === "good"];
    return act(
      `${whatIsProved(verdict)} Give ${contender} all the traffic?`,
      `Promoted ${contender}.`,
      {
        action: "/promote",
        body: { require: isProven ? "better" : null },
        isDone: hasOnly(config.challenger.policy),
      },
    );
  }

  function endTrial() {
    const { config } = shown();
    return act(`End the trial of ${challengerName(config)}?`, "Ended the trial.", {
      method: "PATCH",
      body: { challenger: null },
      isDone: hasOnly(config.policy),
    });
  }

  function rollBack({ version, config }) {
    const remains = (report) => leftByRollback(report, config);
    const question = `Serve the configuration of version ${version} again? ${remains(shown())}`;
    const done = `Went back to ${remains(shown()) ? "the other settings of " : ""}version ${version}.`;
    const isDone = (newer) =>
      newer && differences(config, newer.config).every((d) => KEPT.test(d.path));
    return act(question.trim(), done, { action: "/rollback", body: { version }, isDone }, remains);
  }

  const remove = () =>
    act(`Delete ${shown().name}, its versions and all that it has learned? Its log stays.`, "", {
      method: "DELETE",
      isDone: (newer) => !newer,
    });

  function onVersion(version) {
    if (version > toldOf) for (const message of [failure, success]) fill(message);
  }

  return { failure, success, promote, endTrial, rollBack, remove, onVersion };
}

function whatIsProved(verdict) {
  const ofReward = {
    better: `It is proved to earn more. ${verdict.reason}`,
    worse: `It is proved worse. ${verdict.reason}`,
  }[verdict.verdict];
  const doubts = harms(verdict).length
    ? []
    : verdict.overall.sentences.map((one) => one.replace("It may not be promoted, as", "But"));
  return [...harms(verdict), ofReward ?? "It is not proved to earn more.", ...doubts].join(" ");
}

/** What still acts after going back to an `earlier` configuration, and how to undo it. */
function leftByRollback({ config, arms }, earlier) {
  const names = (ids) => listed(ids.map(quoted), 4);
  const blocked = config.blocked.filter((arm) => !earlier.blocked.includes(arm));
  const freed = earlier.blocked.filter((arm) => !config.blocked.includes(arm));
  const seeded = arms.filter(
    ({ id, initial_pulls: pulls }) => pulls && !Object.hasOwn(earlier.initial_counts, id),
  );
  const zero = seeded.length && JSON.stringify({ [seeded[0].id]: { pulls: 0, reward_sum: 0 } });
  return [
    blocked.length &&
      `The block on ${names(blocked)} stays. To lift it, clear Blocked arms under Edit.`,
    freed.length && `The block on ${names(freed)} does not come back. Set Blocked arms under Edit.`,
    seeded.length &&
      `The initial counts of ${names(seeded.map(({ id }) => id))} stay in what was learned. To take ` +
        `them out, set Initial counts under Edit to ${zero}.`,
  ]
    .filter(Boolean)
    .join(" ");
}
