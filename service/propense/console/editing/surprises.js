// What a valid change would do that its author may not expect. Each is asked about before it is saved.

import { call, experimentPath, itemPath } from "../shared/api.js";
import { counted, idOf, listed, quoted } from "../shared/words.js";

const MOST_LOOKED_UP = 20;

const only = (some, others) => {
  const known = new Set(others.map(idOf));
  return some.map(idOf).filter((id) => !known.has(id));
};

/** The questions to ask before `after` replaces `before`. A new experiment has no `name`. */
export async function surprises(name, before, after) {
  const [added, removed] = [only(after.arms, before.arms), only(before.arms, after.arms)];
  const blocked = only(after.blocked, before.blocked);
  const isReplacing = added.length > 0 && removed.length > 0;
  const report =
    name && (isReplacing || blocked.length > 0) && (await call("GET", experimentPath(name)));
  return [
    isReplacing && report && restarting(report, removed, added),
    blockingAll(after) &&
      !blockingAll(before) &&
      "This blocks every arm. Each request will be refused, and your app will show its fallback.",
    blocked.length > 0 && (await blockingNothing(after, only(blocked, report?.arms ?? []))),
  ].filter(Boolean);
}

function restarting({ arms, leader }, removed, added) {
  const gone = new Set(removed);
  const played = arms.filter((arm) => gone.has(arm.id) && arm.pulls > 0);
  const standing = ({ id, pulls }) =>
    `${quoted(id)} (${leader?.arm === id ? "the leader, with " : ""}${counted(pulls, "pull")})`;
  return (
    played.length > 0 &&
    `An arm is known by its text. So ${listed(added.map(quoted), 3)} will start from nothing, ` +
      `without what was learned of ${listed(played.map(standing), 3)}.`
  );
}

const blockingAll = ({ arms, blocked }) => arms.length > 0 && only(arms, blocked).length === 0;

async function blockingNothing({ arms, catalogue }, unplayed) {
  const isMissing = (id) =>
    call("GET", itemPath(catalogue, id)).then(
      () => [],
      (error) => (error.code === "unknown_item" ? [id] : []),
    );
  const unlisted = only(unplayed, arms);
  const unknown = catalogue
    ? (await Promise.all(unlisted.slice(0, MOST_LOOKED_UP).map(isMissing))).flat()
    : unlisted;
  const noun = catalogue ? "item" : "arm";
  return (
    unknown.length > 0 &&
    `No ${noun} so far is named ${listed(unknown.map(quoted))}, so blocking that stops nothing yet. ` +
      "Check its spelling."
  );
}
