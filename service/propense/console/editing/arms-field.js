// A list of arms as text: an id or a JSON object on each line, or else a JSON list.

import { el } from "../shared/dom.js";
import { parseJson } from "../shared/quantities.js";
import { field } from "./fields.js";

// Any line that might be a part of some JSON must be valid JSON, or a slip would become an arm.
const LIKE_JSON = /^[[\]{}"“]|["'”]\s*:|^(id|features)\s*:|[{[]$/;

export function armsField(label, arms, help, rows = 6) {
  const input = el("textarea", { rows, spellcheck: "false" }, arms.map(line).join("\n"));
  return field(label, input, help, parseArms);
}

function line(arm) {
  const isPlain = typeof arm === "string" && !LIKE_JSON.test(arm) && !/^\s|\s$|[\n\r]/.test(arm);
  return isPlain ? arm : JSON.stringify(arm);
}

function parseArms(text) {
  const whole = /^\s*[[{]/.test(text) && (jsonIn(text) ?? jsonIn(`[${text}]`));
  if (whole) return [whole].flat().map((arm, place) => checked(arm, `Arm ${place + 1}`));
  return text.split("\n").flatMap((typed, place) => {
    const one = typed.trim();
    if (!LIKE_JSON.test(one)) return one || [];
    return [checked(jsonIn(one), `Line ${place + 1}`)];
  });
}

function jsonIn(text) {
  try {
    return parseJson(text.replace(/,\s*$/, ""));
  } catch {
    return undefined;
  }
}

function checked(arm, where) {
  if (typeof arm === "string" || typeof arm?.id === "string") return arm;
  throw new Error(
    `${where} looks like JSON, but is not an arm such as {"id": "a", "features": {"x": 1}}. ` +
      "If it is an id, write it as a JSON string, in double quotes.",
  );
}
