// The frame of a chart: an axis of round values, and a whole span of time in steps.

import { svg } from "../shared/dom.js";

const [HEIGHT, TOP, BOTTOM, LEFT] = [180, 10, 24, 50];
const TIME_LABEL_WIDTH = 78;
const [MINUTE, HOUR, DAY] = [60, 3600, 86_400];
const TIME_GAPS = [MINUTE, 2 * MINUTE, 5 * MINUTE, 3 * HOUR, 6 * HOUR, 12 * HOUR, 5 * DAY, 10 * DAY];

/** `draw` gets x of a point's start, y of a value, and the width of a step. */
export function plot({ history, width, label, axis }, draw) {
  const [start, end] = [history.start, history.end].map(Date.parse);
  const ticks = roundValues(axis.low, axis.high, axis.leastGap);
  const xOf = (time) => LEFT + ((width - LEFT) * (time - start)) / (end - start);
  const y = (value) =>
    TOP + ((HEIGHT - TOP - BOTTOM) * (ticks.at(-1) - value)) / (ticks.at(-1) - ticks[0]);
  const grid = ticks.map((tick) => [
    svg("line", { class: "grid", x1: LEFT, x2: width, y1: y(tick), y2: y(tick) }),
    svg("text", { x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, axis.format(tick)),
  ]);
  const times = roundTimes(start, end, (width - LEFT) / TIME_LABEL_WIDTH)
    .filter(([time]) => xOf(time) < width - TIME_LABEL_WIDTH / 4)
    .map(([time, text]) =>
      svg("text", { class: "time", x: xOf(time), y: HEIGHT - 6, "text-anchor": "middle" }, text),
    );
  const frame = { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label };
  const room = xOf(start + 1000 * history.step_s) - LEFT;
  const marks = draw((point) => xOf(Date.parse(point.start)), y, room);
  return svg("svg", frame, grid, times, marks);
}

function roundValues(low, high, leastGap = 0) {
  const least = Math.max((high - low || 1) / 4, leastGap);
  const power = 10 ** Math.floor(Math.log10(least));
  const gap = power * [1, 2, leastGap ? 5 : 2.5, 5, 10].find((factor) => factor * power >= least);
  const first = Math.floor(low / gap);
  const last = Math.max(Math.ceil(high / gap), first + 1);
  return Array.from({ length: last - first + 1 }, (_, n) => (first + n) * gap);
}

/** At most about so many [time, text], which are round by the viewer's own clock. */
function roundTimes(start, end, most) {
  const fitting = TIME_GAPS.filter((gap) => 2000 * gap <= end - start);
  const gap = 1000 * (fitting.find((one) => 1000 * one * most >= end - start) ?? fitting.at(-1));
  const offset = 60_000 * new Date(end).getTimezoneOffset();
  const first = Math.ceil((start - offset) / gap) * gap + offset;
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const format = gap < 1000 * DAY ? clock : { month: "short", day: "numeric" };
  return Array.from({ length: Math.ceil((end - first) / gap) }, (_, n) => first + n * gap).map(
    (time) => [time, new Date(time).toLocaleString([], format)],
  );
}
