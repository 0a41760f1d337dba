// Each arm's share of the traffic, and the reward per decision, over time.

import { el, fill, hint, svg } from "./dom.js";
import { plot } from "./plot.js";
import { amount, count, percent } from "./words.js";

const SPANS = { minutes: "Last 10 minutes", day: "Last day", month: "Last month" };
const COLOURS = ["#2f6fdd", "#e8833a", "#1fa187", "#c2569b", "#d9b300", "#7a5cc7", "#56b4e9"];
const OTHERS = "var(--line)";

export function chartsCard(onSpanChange) {
  const options = Object.entries(SPANS).map(([value, label]) => el("option", { value }, label));
  const span = el("select", { "aria-label": "Span", onchange: onSpanChange }, options);
  const [shares, rewards, legend] = [el("div"), el("div"), el("ul", { class: "legend" })];
  const figure = (caption, chart) => el("figure", {}, el("figcaption", {}, caption), chart);
  const pair = el(
    "div",
    { class: "pair", hidden: true },
    figure("Share of traffic", shares),
    figure("Reward per decision", rewards),
  );
  const note = hint();
  let colours = new Map();

  function show({ points: all, step_s: step }) {
    const points = all.filter((point) => point.decisions);
    const totals = new Map();
    for (const [arm, pulls] of points.flatMap((point) => Object.entries(point.pulls))) {
      totals.set(arm, (totals.get(arm) ?? 0) + pulls);
    }
    colours = recoloured(colours, totals);
    pair.hidden = !points.length;
    fill(
      note,
      points.length
        ? `A step is about ${step < 60 ? `${step} seconds` : `${step / 60} minutes`}. Those without traffic are left out.`
        : "The charts begin a few seconds after the first decision.",
    );
    if (points.length) {
      fill(shares, shareChart(points, step, colours, shares.clientWidth));
      fill(rewards, rewardChart(points, step, rewards.clientWidth));
    }
    const entries = [...colours, ...(totals.size > colours.size ? [["all others", OTHERS]] : [])];
    fill(
      legend,
      entries.map(([arm, background]) =>
        el("li", {}, el("span", { class: "swatch", style: { background } }), el("bdi", {}, arm)),
      ),
    );
    const pulls = points.reduce((sum, point) => sum + pullsAt(point), 0);
    return {
      colour: (arm) => colours.get(arm) ?? OTHERS,
      share: (arm) => (totals.get(arm) ?? 0) / (pulls || 1),
    };
  }

  const heading = el("div", { class: "heading" }, el("h2", {}, "Over time"), span);
  const node = el(
    "section",
    { class: "card", "aria-label": "Over time" },
    heading,
    legend,
    pair,
    note,
  );
  return { node, show, span: () => span.value };
}

/** A decision is at least one pull, and has one for each of its slots. */
function pullsAt({ decisions, pulls }) {
  return Math.max(
    decisions,
    Object.values(pulls).reduce((sum, one) => sum + one, 0),
  );
}

/** The busiest arms get a colour each, and keep it for as long as they are among them. */
function recoloured(earlier, totals) {
  const busiest = [...totals.keys()]
    .sort((a, b) => totals.get(b) - totals.get(a))
    .slice(0, COLOURS.length);
  const free = COLOURS.filter((colour) => !busiest.some((arm) => earlier.get(arm) === colour));
  return new Map(busiest.map((arm) => [arm, earlier.get(arm) ?? free.shift()]));
}

function shareChart(points, step, colours, width) {
  const label = "Each arm's share of the traffic. The table of arms has the totals.";
  const axis = { low: 0, high: 1, format: (share) => `${100 * share}%` };
  return plot({ points, step, width, label, axis }, (x, y, room) =>
    points.map((point, place) => {
      const pulls = new Map(Object.entries(point.pulls));
      const bar = (from, to, colour, text) =>
        svg(
          "rect",
          {
            x: x(place) - room / 2,
            width: room * 0.94,
            y: y(to),
            height: y(from) - y(to),
            style: { fill: colour },
          },
          svg("title", {}, text),
        );
      let below = 0;
      const bars = [...colours].map(([arm, colour]) => {
        const share = (pulls.get(arm) ?? 0) / pullsAt(point);
        return bar(
          below,
          (below += share),
          colour,
          `${arm}: ${percent(share)} of ${count(pullsAt(point))}`,
        );
      });
      return [bars, below < 1 && bar(below, 1, OTHERS, `all others: ${percent(1 - below)}`)];
    }),
  );
}

function rewardChart(points, step, width) {
  const means = points.map((point) => point.reward_sum / point.decisions);
  const axis = { low: Math.min(0, ...means), high: Math.max(0, ...means), format: amount };
  const label = `Reward per decision, from ${amount(means[0])} to ${amount(means.at(-1))}.`;
  return plot({ points, step, width, label, axis }, (x, y, room) => [
    svg("polyline", {
      class: "line",
      points: means.map((mean, place) => `${x(place)},${y(mean)}`).join(" "),
    }),
    means.map((mean, place) =>
      svg(
        "circle",
        { class: "point", cx: x(place), cy: y(mean), r: Math.min(3.5, room / 2) },
        svg("title", {}, `${amount(mean)} over ${count(points[place].decisions)} decisions`),
      ),
    ),
  ]);
}
