// The buttons that change an experiment. Each asks first, and then says what happened.

import { change } from "../editing/changing.js";
import { differences, same } from "../editing/differences.js";
import { el, fill } from "../shared/dom.js";
import { challengerName } from "../shared/words.js";

// What a rollback leaves as it is.
const KEPT = /^(blocked|challenger\.automatic)/;

/** `shown()` gives the report that the user is looking at. Only its version is ever changed. */
export function changing(shown, refresh) {
  const failure = el("p", { class: "notice", role: "alert", tabindex: -1 });
  const success = el("p", { class: "notice good", role: "status", tabindex: -1 });
  let toldOf; // the version that those speak of

  async function act(question, done, request) {
    const { name, version } = shown();
    if (!confirm(question)) return;
    for (const message of [failure, success]) fill(message);
    try {
      const after = await change({ name, version, method: "POST", ...request });
      if (!after) return void (location.hash = "#/");
      toldOf = after.version;
      const isNew = after.version > version;
      fill(success, isNew ? `${done} This is version ${toldOf}.` : "It was already so.");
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
  function promote(isProven) {
    const { config } = shown();
    const [contender, caveat] = [challengerName(config), isProven ? "" : " It is not proven."];
    return act(`Give ${contender} all the traffic?${caveat}`, `Promoted ${contender}.`, {
      action: "/promote",
      body: { require: isProven ? "better" : null },
      isDone: hasOnly(config.challenger.policy),
    });
  }

  function endTrial() {
    const { config } = shown();
    return act(`End the trial of ${challengerName(config)}?`, "Ended the trial.", {
      method: "PATCH",
      body: { challenger: null },
      isDone: hasOnly(config.policy),
    });
  }

  const rollBack = ({ version, config }) =>
    act(`Serve the configuration of version ${version} again?`, `Went back to version ${version}.`, {
      action: "/rollback",
      body: { version },
      isDone: (newer) => newer && differences(config, newer.config).every((d) => KEPT.test(d.path)),
    });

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
