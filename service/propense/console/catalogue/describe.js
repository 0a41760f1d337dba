// An item's features, in a line.

import { hint, named } from "../shared/dom.js";
import { shortly } from "../shared/words.js";

const TITLE = /^(title|name|product.?name)$/i;
const MOST_FEATURES = 6;

export function describeItem({ id, features }) {
  const entries = Object.entries(features);
  const title = entries.find(([name, value]) => TITLE.test(name) && typeof value === "string");
  const others = entries.filter((entry) => entry !== title).slice(0, MOST_FEATURES);
  const inWords = ([name, value]) =>
    `${name}: ${shortly(Array.isArray(value) ? value.map(shortly).join(", ") : value)}`;
  const details = [...(title ? [id] : []), ...others.map(inWords)];
  return [named(title ? shortly(title[1]) : id), hint(named(details.join(" · ")))];
}
