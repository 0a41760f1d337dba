// The table of arms, with each mean and its interval on a common scale.

import { card, el, fill, hint, table } from "./dom.js";
import { amount, count, percent } from "./words.js";

const PAGE = 25;
const HEADINGS = ["Arm", "Pulls", "Mean reward", "95% interval", "Traffic", "Chance now"];

export function armsCard() {
  const body = el("div", { class: "arms" });
  const more = el("button", { hidden: true, onclick: showMore }, "Show more arms");
  let [limit, latest] = [PAGE, []];

  function showMore() {
    limit *= 4;
    show(...latest);
  }

  /** `traffic` gives an arm's `share` and `colour` in the charts. */
  function show(report, traffic) {
    latest = [report, traffic];
    const arms = [...report.arms]
      .sort((a, b) => b.configured - a.configured || b.pulls - a.pulls)
      .slice(0, limit);
    more.hidden = report.arms.length <= limit;
    const place = scale(arms);
    const rows = arms.map((arm) => [
      [
        el("span", { class: "swatch", style: { background: traffic.colour(arm.id) } }),
        el("bdi", {}, arm.id),
        !arm.configured &&
          report.config.arms.length > 0 &&
          el("span", { class: "badge" }, "not configured"),
      ],
      count(arm.pulls),
      arm.pulls ? amount(arm.mean) : "–",
      arm.pulls ? interval(arm, place) : "no data",
      percent(traffic.share(arm.id)),
      percent(arm.probability),
    ]);
    fill(
      body,
      arms.length ? table(HEADINGS, rows) : el("p", {}, "Arms appear as requests bring them."),
    );
  }

  const notes = hint(
    "Intervals hold however often you look, if an arm's rate is steady. A decision that still waits ",
    "for its reward counts at the default. Traffic is over the span of the charts, and the chance ",
    "is for a request without context.",
  );
  return { node: card("Arms", body, more, notes), show };
}

/** From 0 to 100. The interval of a barely played arm may run off it, so that the others show. */
function scale(arms) {
  const played = arms.filter((arm) => arm.pulls);
  const widths = played.map((arm) => arm.high - arm.low).sort((a, b) => a - b);
  const reach = 1.5 * widths[Math.floor((widths.length - 1) / 2)];
  const least = Math.min(...played.map((arm) => Math.max(arm.low, arm.mean - reach)));
  const most = Math.max(...played.map((arm) => Math.min(arm.high, arm.mean + reach)));
  return (value) => Math.max(0, Math.min(100, (100 * (value - least)) / (most - least)));
}

function interval({ low, mean, high }, place) {
  const range = { left: `${place(low)}%`, width: `${place(high) - place(low)}%` };
  return el(
    "span",
    { class: "interval" },
    el(
      "span",
      { class: "track", "aria-hidden": "true" },
      el("span", { class: "range", style: range }),
      el("span", { class: "dot", style: { left: `${place(mean)}%` } }),
    ),
    el("span", {}, `${amount(low)} to ${amount(high)}`),
  );
}
