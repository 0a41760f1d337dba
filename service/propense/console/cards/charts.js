// The traffic, each arm's share of it, and the reward per decision, over time.

import { el, fill, hint, named, renew, svg } from "../shared/dom.js";
import { durationText } from "../shared/quantities.js";
import { amount, count, counted, percent } from "../shared/words.js";
import { plot } from "./plot.js";

const SPANS = { minutes: "Last 10 minutes", day: "Last day", month: "Last month" };
const COLOURS = ["#2f6fdd", "#e8833a", "#1fa187", "#c2569b", "#d9b300", "#7a5cc7", "#56b4e9"];
const OTHERS = "var(--line)";
const CHARTS = {
  "Decisions, and rewards in green": trafficChart,
  "Share of traffic": shareChart,
  "Reward per decision": rewardChart,
};

const sum = (points, field) => points.reduce((total, point) => total + point[field], 0);
const compact = (value) => value.toLocaleString("en", { notation: "compact" });

export function chartsCard(onSpanChange) {
  const options = Object.entries(SPANS).map(([value, label]) => el("option", { value }, label));
  const span = el("select", { "aria-label": "Span", onchange: onSpanChange }, options);
  const [legend, note] = [el("ul", { class: "legend" }), hint()];
  const places = Object.keys(CHARTS).map(() => el("div"));
  const figures = Object.keys(CHARTS).map((caption, at) =>
    el("figure", {}, el("figcaption", {}, caption), places[at]),
  );
  const all = el("div", { class: "charts", hidden: true }, figures);
  let colours = new Map();

  /** Returns the function that gives an arm's colour. */
  function show(kept) {
    const points = kept.points.filter((point) => Date.parse(point.start) >= Date.parse(kept.start));
    const history = { ...kept, points };
    colours = recoloured(colours, points);
    all.hidden = !points.length;
    for (const [at, chart] of points.length ? Object.values(CHARTS).entries() : [])
      renew(places[at], chart(history, places[at].clientWidth, colours));
    const hasOthers = points.some((point) => namedPulls(point, colours) < point.all_pulls);
    const entry = ([arm, background]) =>
      el("li", {}, el("span", { class: "swatch", style: { background } }), named(arm));
    renew(legend, [...colours, ...(hasOthers ? [["all others", OTHERS]] : [])].map(entry));
    fill(note, totals(history));
    return (arm) => colours.get(arm) ?? OTHERS;
  }

  const heading = el("div", { class: "heading" }, el("h2", {}, "Over time"), span);
  const node = el("section", { class: "card", "aria-label": "Over time" }, heading, all, legend, note);
  return { node, show, span: () => span.value };
}

function totals({ points, step_s: step }) {
  if (!points.length) return "There was no traffic in this span. It shows after a few seconds.";
  const late = sum(points, "late_rewards");
  return [
    `${counted(sum(points, "decisions"), "decision")} and `,
    `${counted(sum(points, "rewards"), "reward")} in this span`,
    late ? `, and ${count(late)} more that came too late. ` : ". ",
    `A step is ${durationText(step)}. A reward counts when it arrives.`,
  ];
}

const pullsOf = (point, arm) => (Object.hasOwn(point.pulls, arm) ? point.pulls[arm] : 0);

const namedPulls = (point, colours) =>
  [...colours.keys()].reduce((total, arm) => total + pullsOf(point, arm), 0);

/** The busiest arms get a colour each, and keep it for as long as they are among them. */
function recoloured(earlier, points) {
  const pulls = new Map();
  for (const [arm, some] of points.flatMap((point) => Object.entries(point.pulls)))
    pulls.set(arm, (pulls.get(arm) ?? 0) + some);
  const busiest = [...pulls.keys()]
    .sort((a, b) => pulls.get(b) - pulls.get(a))
    .slice(0, COLOURS.length);
  const free = COLOURS.filter((colour) => !busiest.some((arm) => earlier.get(arm) === colour));
  return new Map(busiest.map((arm) => [arm, earlier.get(arm) ?? free.shift()]));
}

function bar(x, width, [top, bottom], fill, text) {
  const box = { x, width, y: top, height: bottom - top, "shape-rendering": "crispEdges" };
  return svg("rect", { ...box, style: { fill } }, svg("title", {}, text));
}

function trafficChart(history, width) {
  const { points } = history;
  const high = Math.max(...points.flatMap((point) => [point.decisions, point.rewards]));
  const axis = { low: 0, high, leastGap: 1, format: compact };
  return plot({ history, width, axis, label: "Decisions and rewards in each step." }, (x, y, room) =>
    points.map((point) => {
      const text = `${counted(point.decisions, "decision")}, ${counted(point.rewards, "reward")}`;
      return [
        bar(x(point), room, [y(point.decisions), y(0)], "var(--faint)", text),
        bar(x(point), room, [y(point.rewards), y(0)], "var(--good)", text),
      ];
    }),
  );
}

function shareChart(history, width, colours) {
  const label = "Each arm's share of the traffic. The table of arms has the totals.";
  const axis = { low: 0, high: 1, format: (share) => `${100 * share}%` };
  const stack = (point, x, y, room) => {
    const own = [...colours].map(([arm, colour]) => [arm, pullsOf(point, arm), colour]);
    const others = ["all others", point.all_pulls - namedPulls(point, colours), OTHERS];
    let below = 0;
    return [...own, others].map(([arm, pulls, colour]) => {
      if (pulls <= 0) return null;
      const [from, share] = [below, pulls / point.all_pulls];
      const text = `${arm}: ${percent(share)} of ${count(point.all_pulls)}`;
      return bar(x(point), room, [y(Math.min((below += share), 1)), y(from)], colour, text);
    });
  };
  return plot({ history, width, label, axis }, (...scales) =>
    history.points.map((point) => point.all_pulls > 0 && stack(point, ...scales)),
  );
}

function rewardChart(history, width) {
  // Rewards that come in a step with no decisions go to the last step that had some.
  const points = [];
  for (const point of history.points) {
    if (point.decisions) points.push({ ...point });
    else if (points.length) points.at(-1).reward_sum += point.reward_sum;
  }
  const mean = (point) => point.reward_sum / point.decisions;
  const means = points.map(mean);
  const axis = { low: Math.min(0, ...means), high: Math.max(0, ...means), format: amount };
  const label = `Reward per decision, from ${amount(means[0])} to ${amount(means.at(-1))}.`;
  return plot({ history, width, label, axis }, (x, y, room) => {
    const at = (point) => [x(point) + room / 2, y(mean(point))];
    const joins = (point, place) => place && x(point) - x(points[place - 1]) < 2.5 * room;
    const line = points.map((point, place) => `${joins(point, place) ? "L" : "M"}${at(point)}`);
    const dot = (point) => {
      const [cx, cy] = at(point);
      const text = `${amount(mean(point))} over ${counted(point.decisions, "decision")}`;
      return svg("circle", { class: "point", cx, cy, r: 2 }, svg("title", {}, text));
    };
    return [svg("path", { class: "line", d: line.join("") }), points.map(dot)];
  });
}
