// A gain in the business's terms, and what a verdict is still waiting for.

import { figures } from "../shared/dom.js";
import { durationText } from "../shared/quantities.js";
import { relative, roughDuration, signed } from "../shared/words.js";
import { liftInterval } from "./intervals.js";

export const noun = (per) => (per === "unit" ? "user" : per);

/** `share` is the gain over what it is compared with, and `whose` says what the total is of. */
export function gainFigures({ gain, per, total_gain: total, verdict }, share, whose) {
  if (gain.value == null || verdict === "not_estimable") return null;
  const isProved = verdict !== "undecided";
  return figures(
    [
      [
        `Gain for each ${noun(per)}`,
        signed(gain.value),
        isProved ? "" : "an estimate, not yet proved",
      ],
      share != null && ["In percent", relative(share)],
      total != null && ["In total", signed(total), whose],
      ["95% interval", liftInterval(gain)],
    ].filter(Boolean),
  );
}

/** What a verdict is waiting for, and how long that may take. There may be no verdict yet. */
export function outlook(verdict, config) {
  const windows = Object.values(config.metrics).map((metric) => metric.window_s ?? 0);
  const window = durationText(Math.max(config.reward_window_s, ...windows));
  if (!verdict?.rows)
    return `It is waiting for decisions to close, which each does after ${window}.`;
  if (verdict.verdict !== "undecided") return "";
  if (!verdict.more_rows_needed)
    return "It is waiting for more traffic. The two may well earn the same.";
  const time = verdict.more_time_needed_s;
  const howLong = time
    ? ` At the rate so far, that may take about ${roughDuration(Math.max(time, 2))}.`
    : "";
  return `It is waiting for more traffic.${howLong}`;
}
