// An estimate and its interval, drawn on a track and given in figures.

import { el } from "../shared/dom.js";
import { amount, signed } from "../shared/words.js";

/** `place` puts a value on the track, from 0 to 100. */
export function interval({ low, mean, high }, place, format = amount, mark = null) {
  const at = (kind, value, style) =>
    value != null && el("span", { class: kind, style: { left: `${place(value)}%`, ...style } });
  const range = at("range", low, { width: `${place(high) - place(low)}%` });
  return el(
    "span",
    { class: "interval" },
    el("span", { class: "track", "aria-hidden": "true" }, at("zero", mark), range, at("dot", mean)),
    el("span", {}, `${format(low)} to ${format(high)}`),
  );
}

/** With zero in the middle. */
export function liftInterval({ low, value, high }) {
  const reach = Math.max(-low, high) || 1;
  return interval({ low, mean: value, high }, (one) => 50 + (50 * one) / reach, signed, 0);
}

/** A `place` for all of these. A very wide interval may run off it, so that the others show. */
export function commonScale(estimates) {
  const widths = estimates.map((one) => one.high - one.low).sort((a, b) => a - b);
  const reach = 1.5 * widths[Math.floor((widths.length - 1) / 2)];
  const least = Math.min(...estimates.map((one) => Math.max(one.low, one.mean - reach)));
  const most = Math.max(...estimates.map((one) => Math.min(one.high, one.mean + reach)));
  return (value) => Math.max(0, Math.min(100, (100 * (value - least)) / (most - least || 1)));
}
