// Reads numbers, shares and durations as people type them, and writes them back that way.

export const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
  ["millisecond", 0.001],
];
const SPELLINGS = [
  [/^(w|wks?|weeks?)$/, 604_800],
  [/^(d|days?)$/, 86_400],
  [/^(h|hrs?|hours?)$/, 3600],
  [/^(m|mins?|minutes?)$/, 60],
  [/^(s|secs?|seconds?)$/, 1],
  [/^(ms|milliseconds?)$/, 0.001],
];
const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

const tidy = (value) => Number(value.toPrecision(14));

export function parseNumber(text) {
  // 1,500 is one and a half to half the world.
  if (/\d,\d/.test(text)) throw new Error("Use a point for decimals, and no commas: 1500 or 1.5.");
  const [, digits, percent] = text.replace("−", "-").match(/^(.*?)\s*(%?)$/s);
  if (!DECIMAL.test(digits) || !Number.isFinite(Number(digits)))
    throw new Error("Give a number, such as 0.5 or 600.");
  return percent ? tidy(digits / 100) : Number(digits);
}

export function parseShare(text) {
  const share = parseNumber(text);
  if (share >= 0 && share <= 1) return share;
  const guess = share > 1 && share <= 100 && !text.includes("%") ? text : "20";
  throw new Error(`Give a share from 0% to 100%, such as ${guess}% or ${tidy(guess / 100)}.`);
}

/** In seconds, which a bare number is too. Parts add up, as in "1 h 30 min". */
export function parseDuration(text) {
  if (DECIMAL.test(text) || /\d,\d/.test(text)) return parseNumber(text);
  const part = /(\d+\.?\d*|\.\d+)\s*([a-z]+)[\s,]*/gy;
  const parts = [...text.toLowerCase().matchAll(part)];
  const lengths = parts.map(([, size, unit]) => size * SPELLINGS.find(([is]) => is.test(unit))?.[1]);
  if (parts.map(([whole]) => whole).join("").length < text.length || lengths.some(Number.isNaN))
    throw new Error("Give a time, such as 90 seconds, 10 min, 1 h 30 min or 2 days.");
  return tidy(lengths.reduce((sum, one) => sum + one));
}

export const shareText = (share) => `${tidy(100 * share)}%`;

export function durationText(seconds) {
  const [unit, size] = UNITS.slice(0, 3).find(([, length]) => seconds % length === 0) ?? UNITS[3];
  return `${seconds / size} ${unit}${seconds === size ? "" : "s"}`;
}

/** Like JSON.parse, but an integer that is too long for a double is kept to be sent back as it is. */
export function parseJson(text) {
  const keep = (_, value, { source } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value;
  return /(?<![.\d])\d{16}/.test(text) ? JSON.parse(text, keep) : JSON.parse(text);
}
