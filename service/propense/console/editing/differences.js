// How two configurations differ, and how two people's changes to one are put together.

import { el, named } from "../shared/dom.js";
import { durationText, shareText } from "../shared/quantities.js";
import { table } from "../shared/tables.js";
import { count, idOf, policyName, shortly } from "../shared/words.js";

const [MOST_SHOWN, MOST_LINES] = [20, 8];
const [LONG_TEXT, AROUND_A_CHANGE] = [80, 30];
const POLICY = /^((challenger|holdout)\.)?policy$/;
const LISTS_OF_ARMS = ["arms", "blocked"];

const isObject = (value) => value instanceof Object && !Array.isArray(value);
const byId = (arms) => new Map(arms.map((arm) => [idOf(arm), arm]));
const keysOf = (...objects) => [...new Set(objects.flatMap(Object.keys))];
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);

/** Policies of different types share no parameters, so they are compared as wholes. */
const areAlike = (path, ...values) =>
  values.every((one) => isObject(one) && !(POLICY.test(path) && one.type !== values[0].type));

export function same(a, b) {
  if (!(a && b && typeof a === "object" && typeof b === "object")) return a === b;
  return keysOf(a, b).every((key) => same(own(a, key), own(b, key)));
}

/** A list of {path, before, after}, in which the last two are words, or a list of lines. */
export function differences(before, after, path = "") {
  if (same(before, after)) return [];
  if (LISTS_OF_ARMS.includes(path)) return armDifferences(byId(before), byId(after), path);
  if ([before, after].every((one) => typeof one === "string"))
    return [{ path, before: changedPart(before, after), after: changedPart(after, before) }];
  if (!areAlike(path, before, after))
    return [{ path, before: inWords(before, path), after: inWords(after, path) }];
  return keysOf(before, after).flatMap((key) =>
    differences(own(before, key), own(after, key), path ? `${path}.${key}` : key),
  );
}

function armDifferences(before, after, path) {
  const only = (one, other) => [...one.keys()].filter((id) => !other.has(id));
  const [removed, added] = [only(before, after), only(after, before)];
  const edited = [...after.keys()].filter((id) => before.has(id));
  const found = [
    removed.length > 0 && { path: `${path}, removed`, before: removed, after: "–" },
    added.length > 0 && { path: `${path}, added`, before: "–", after: added },
    ...edited.flatMap((id) =>
      differences(before.get(id).features ?? {}, after.get(id).features ?? {}, `${path}.${id}`),
    ),
  ].filter(Boolean);
  return found.length ? found : [{ path, before: "one order", after: "another" }];
}

/** A long text, less most of the start and the end that it shares with another. */
function changedPart(text, other) {
  if (text.length <= LONG_TEXT) return text;
  const [own, theirs] = [[...text], [...other]];
  let [start, end] = [0, 0];
  while (start < own.length && own[start] === theirs[start]) start++;
  const most = Math.min(own.length, theirs.length) - start;
  while (end < most && own.at(-1 - end) === theirs.at(-1 - end)) end++;
  const [from, to] = [start - AROUND_A_CHANGE, own.length - end + AROUND_A_CHANGE];
  return `${from > 0 ? "…" : ""}${own.slice(Math.max(from, 0), to).join("")}${to < own.length ? "…" : ""}`;
}

function inWords(value, path) {
  if (typeof value === "number" && path.endsWith("_s")) return durationText(value);
  if (typeof value === "number" && /^floor$|\.share$/.test(path)) return shareText(value);
  if (POLICY.test(path)) return policyName(value, { type: value.type });
  if (value?.policy && /^(challenger|holdout)$/.test(path)) {
    const marks = [value.automatic && "automatic", value.method].filter(Boolean);
    return [`${inWords(value.policy, "policy")} at ${shareText(value.share)}`, ...marks].join(", ");
  }
  // The service leaves these out at their defaults.
  if (value == null && /\.(method|min_duration_s|margin)$/.test(path)) return "the default";
  if (/range$/.test(path) && Array.isArray(value)) return value.join(" to ");
  if (Array.isArray(value)) return value.length ? value.map(shortly) : "none";
  if (isObject(value) && !JSON.isRawJSON?.(value)) {
    const given = Object.entries(value).filter(([, one]) => one != null && one !== false);
    const line = ([key, one]) =>
      one === true ? key : `${key}: ${[inWords(one, `${path}.${key}`)].flat().join(", ")}`;
    return given.length ? given.map(line) : "none";
  }
  if (typeof value === "string") return value;
  return shortly(value ?? own({ "challenger.automatic": false }, path));
}

function inLines(words) {
  if (!Array.isArray(words)) return named(words);
  const more = words.length > MOST_LINES ? [`and ${count(words.length - MOST_LINES)} more`] : [];
  const all = [...words.slice(0, MOST_LINES), ...more];
  return all.length > 1
    ? el(
        "ul",
        {},
        all.map((line) => el("li", {}, named(line))),
      )
    : named(all[0]);
}

export function differencesTable(found) {
  const rows = found
    .slice(0, MOST_SHOWN)
    .map(({ path, before, after }) => [path, inLines(before), inLines(after)]);
  const more = found.length - MOST_SHOWN;
  return [
    table(["Setting", "Before", "After"], rows, "text differences"),
    more > 0 && el("p", { class: "hint" }, `And ${count(more)} more.`),
  ];
}

/** `theirs` with the changes from `base` to `mine`. Where both changed a value, it tells `onClash`. */
export function merged(base, mine, theirs, onClash = () => {}, path = "") {
  if (same(base, mine) || same(mine, theirs)) return theirs;
  if (same(base, theirs)) return mine;
  const part = (key, ...three) => merged(...three, onClash, path ? `${path}.${key}` : key);
  if (LISTS_OF_ARMS.includes(path)) {
    const three = [base, mine, theirs].map(byId);
    const inAll = (id) => three.every((arms) => arms.has(id));
    const [was, myOrder] = three.map((arms) => [...arms.keys()].filter(inAll));
    const leading = same(was, myOrder) ? three[2] : three[1];
    const ids = new Set([leading, ...three.slice(1)].flatMap((arms) => [...arms.keys()]));
    return [...ids].flatMap((id) => part(id, ...three.map((arms) => arms.get(id))) ?? []);
  }
  if (!areAlike(path, base, mine, theirs)) {
    onClash(path);
    return mine;
  }
  const entries = keysOf(theirs, mine).map((key) => [
    key,
    part(key, ...[base, mine, theirs].map((one) => own(one, key))),
  ]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}
