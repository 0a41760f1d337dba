// A list of arms as text: an id or a JSON object on each line, or else a JSON list.
// An id is kept as it is typed, with any quotes and brackets.

import { el } from "../shared/dom.js";
import { parseJson } from "../shared/quantities.js";
import { field } from "./fields.js";

// A line that is plainly a part of some JSON must be valid, or a slip would become an arm.
const LIKE_JSON =
  /^[[\]{}\s,]+$|^\[\s*["{]|^\{\s*["'“]?\w+["'”]?\s*:|^["'“]?(id|features)["'”]?\s*:/;

export function armsField(label, arms, help, rows = 6) {
  const input = el("textarea", { rows, spellcheck: "false" }, arms.map(line).join("\n"));
  return field(label, input, help, parseArms);
}

function line(arm) {
  if (typeof arm !== "string") return JSON.stringify(arm);
  return LIKE_JSON.test(arm) || /^\s|\s$|[\n\r]/.test(arm) ? JSON.stringify({ id: arm }) : arm;
}

function parseArms(text) {
  const isJson = LIKE_JSON.test(text.trim().split("\n")[0]);
  const whole = isJson && (jsonIn(text) ?? jsonIn(`[${text}]`));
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

const isId = (value) => typeof value === "string" || Number.isSafeInteger(value);

function checked(arm, where) {
  if (isId(arm)) return String(arm);
  if (isId(arm?.id))
    return Object.keys(arm).length > 1 ? { ...arm, id: String(arm.id) } : String(arm.id);
  throw new Error(
    `${where} looks like JSON, but is not an arm such as {"id": "a", "features": {"x": 1}}. ` +
      'If it is an id, write it as {"id": "…"}.',
  );
}
