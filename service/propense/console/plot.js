// The frame of a chart: an axis of round values, and a column for each point in time.

import { svg } from "./dom.js";

const [HEIGHT, TOP, BOTTOM, LEFT] = [190, 10, 24, 46];
const LEAST_COLUMNS = 8;
const TIME_LABEL_WIDTH = 110;

/** `draw` gets x of a point's place, y of a value, and the width of a column. */
export function plot({ points, step, width, label, axis }, draw) {
  const ticks = roundValues(axis.low, axis.high);
  const room = (width - LEFT) / Math.max(points.length, LEAST_COLUMNS);
  const x = (place) => LEFT + (place + 0.5) * room;
  const y = (value) =>
    TOP + ((HEIGHT - TOP - BOTTOM) * (ticks.at(-1) - value)) / (ticks.at(-1) - ticks[0]);
  const grid = ticks.map((tick) => [
    svg("line", { class: "grid", x1: LEFT, x2: width, y1: y(tick), y2: y(tick) }),
    svg("text", { x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, axis.format(tick)),
  ]);
  const every = Math.ceil(TIME_LABEL_WIDTH / room);
  const times = points.map(
    ({ at }, place) =>
      place % every === 0 &&
      x(place) < width - TIME_LABEL_WIDTH / 3 &&
      svg("text", { x: x(place), y: HEIGHT - 6, "text-anchor": "middle" }, time(at, step)),
  );
  const frame = { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label };
  return svg("svg", frame, grid, times, draw(x, y, room));
}

function roundValues(low, high) {
  const least = (high - low || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(least));
  const gap = power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= least);
  const first = Math.floor(low / gap);
  const last = Math.max(Math.ceil(high / gap), first + 1);
  return Array.from({ length: last - first + 1 }, (_, n) => (first + n) * gap);
}

function time(at, step) {
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const detail = step < 60 ? { second: "2-digit" } : { month: "short", day: "numeric" };
  return new Date(at).toLocaleString([], { ...clock, ...detail });
}
