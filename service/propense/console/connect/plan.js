// What an app must send to one experiment, going by its settings. Each language writes this out.

import { idOf } from "../shared/words.js";

const UNIT = "user-17";
const SHELF_SLOTS = 5;
const OWN_ARMS = ["first", "second", "third"];
const CONTEXTUAL = ["auto", "linucb", "lints", "squarecb", "model"];

export function usualSlots({ config, slots }) {
  const noted = config.notes.slots;
  if (Number.isInteger(noted) && noted > 0) return noted;
  return slots.length || (config.catalogue ? SHELF_SLOTS : 1);
}

/** `items` are the ids of some of any catalogue's. */
export function plan(report, items, needsKey) {
  const { name, config } = report;
  const policies = [config.policy, config.challenger?.policy, config.holdout?.policy].filter(
    Boolean,
  );
  const scored = policies
    .filter(({ type }) => type === "scores")
    .map(({ field }) => field ?? "score");
  const listed = config.catalogue ? items : config.arms.map(idOf);
  const isFromModel = config.policy.type === "model" && !listed.length;
  const blocked = new Set(config.blocked);
  const open = listed.length ? listed.filter((arm) => !blocked.has(arm)) : OWN_ARMS;
  const shown = (open.length ? open : listed).slice(0, usualSlots(report));
  const lacksScores = scored.some((field) =>
    config.arms.some((arm) => arm.features?.[field] == null),
  );

  const request = { unit: UNIT };
  if (policies.some(({ type }) => CONTEXTUAL.includes(type)))
    request.context =
      config.notes.job === "routing" ? { text: "How do I reset my password?" } : { device: "ios" };
  if (!config.catalogue && !isFromModel && (!listed.length || lacksScores)) {
    const features = (place) => Object.fromEntries(scored.map((field) => [field, 1 / 2 ** place]));
    const some = open.slice(0, Math.max(shown.length, OWN_ARMS.length));
    request.arms = some.map((id, place) =>
      scored.length ? { id, features: features(place) } : id,
    );
  }
  const hasSlots = shown.length > 1;
  if (hasSlots)
    request.slots =
      config.mode === "shadow" ? shown.map((baseline) => ({ baseline })) : shown.length;
  else if (config.mode === "shadow") request.baseline = shown[0];

  return {
    url: new URL(".", location.href).href.replace(/\/$/, ""),
    needsKey,
    name,
    request,
    hasSlots,
    fallback: hasSlots ? shown : shown[0],
    outcome: outcome(config, hasSlots),
  };
}

/** A reward or an `event`, whose `value` is left out where 1 will do. */
function outcome({ reward_events: events, reward_range: [low, high], catalogue }, hasSlots) {
  const [event, multiplier = 1] = Object.entries(events).find(([, one]) => one > 0) ?? [];
  const isClick = low === 0 && high === 1 && multiplier <= 1;
  const amount = high > 40 && low <= 40 ? 39.9 : low + 0.9 * (high - low);
  const value = isClick ? undefined : Number((amount / multiplier).toPrecision(6));
  const when = event
    ? "When the user acts, send the event."
    : isClick
      ? "When the user clicks, report it."
      : "Report what it earned.";
  return { event, value, when, hasItem: Boolean(catalogue) || hasSlots };
}
