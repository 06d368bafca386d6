// Line charts over time. The lines are SVG that stretches, and the labels are ordinary text.

import { h } from "./dom.js";
import * as format from "./format.js";
import { redraw } from "./state.js";
import { card } from "./widgets.js";

const GRID = [1, 0.75, 0.5, 0.25, 0];
const HISTORY_MS = 10 * 60_000;

/** The chart under the pointer, and how far across it that is */
let hover = null;

/**
 * A card with a chart of the last `spanMs`.
 *
 * Each series is `{ label, points }`, and its points are `[milliseconds, value]`, oldest first.
 */
export function chart(title, series, { spanMs, show = format.count }) {
  const end = Math.max(0, ...series.map(({ points }) => points.at(-1)?.[0] ?? 0)) || Date.now();
  const start = end - spanMs;
  const lines = series.map(({ points }) => points.filter((_, index) => (points[index + 1]?.[0] ?? end) > start));
  const top = roundUp(Math.max(0, ...lines.flat().map(([, value]) => value)));
  const x = (time) => (100 * (time - start)) / spanMs;
  const y = (value) => 100 - (100 * value) / top;

  const isHovered = hover?.title === title;
  const marks = lines.map((points) => nearest(points, isHovered ? start + hover.share * spanMs : end));
  const legend = series.map(({ label }, index) =>
    h("span.legend", { class: `series-${index}` }, label, h("b", {}, marks[index] ? show(marks[index][1]) : "–")),
  );
  const cursor =
    isHovered &&
    marks[0] &&
    h("div.cursor", { style: `left: ${Math.max(x(marks[0][0]), 0)}%` }, h("span", {}, format.clock(marks[0][0])));

  const drawn = lines.map((points, index) =>
    line(
      points.map(([time, value]) => [x(time), y(value)]),
      index,
    ),
  );
  const picture = h(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
    drawn.reverse(),
  );
  const grid = GRID.map((share) =>
    h("div.grid", { style: `top: ${y(top * share)}%` }, h("span", {}, format.compact(top * share))),
  );
  const times = h(
    "div.times",
    {},
    [0, 1, 2, 3].map((third) => h("span", {}, format.clock(start + (spanMs * third) / 3))),
  );
  const dots = marks.map(
    (it, index) =>
      it && h("i.dot", { class: `series-${index}`, style: `left: ${Math.max(x(it[0]), 0)}%; top: ${y(it[1])}%` }),
  );
  const isYoung = lines.every((points) => !points.length || x(points[0][0]) > 85);
  const plot = h(
    "div.plot",
    following(title),
    grid,
    picture,
    cursor,
    dots.reverse(),
    isYoung && h("p", {}, "The lines grow from now on."),
  );
  return card(title, legend, h("div.chart", {}, plot, times));
}

function line(points, index) {
  if (points.length < 2) return null;
  const d = `M${points.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(2)}`).join("L")}`;
  const area = h("path.area", { d: `${d}V100H${points[0][0].toFixed(2)}Z` });
  return h("g", { class: `series-${index}` }, area, h("path.line", { d }));
}

function following(title) {
  const point = (at) => {
    hover = at;
    redraw();
  };
  return {
    onpointerleave: () => point(null),
    onpointermove({ currentTarget, clientX }) {
      const { left, width } = currentTarget.getBoundingClientRect();
      point({ title, share: (clientX - left) / width });
    },
  };
}

const nearest = (points, time) =>
  points.reduce((best, it) => (Math.abs(it[0] - time) < Math.abs(best[0] - time) ? it : best), points[0]);

/** The lowest top above `value` whose quarters are round numbers */
function roundUp(value) {
  const quarter = Math.max(value / 4, 1);
  const power = 10 ** Math.floor(Math.log10(quarter));
  return 4 * power * [1, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= quarter);
}

/** Adds a value to a series that a page keeps in its memory, and returns its points */
export function remember(memory, name, value) {
  const now = Date.now();
  memory[name] = [...(memory[name] ?? []).filter(([time]) => time > now - HISTORY_MS), [now, value]];
  return memory[name];
}

/** A counter's growth each second. It falls only when something is deleted, which is no traffic */
export function perSecond(points) {
  const slope = ([time, value], index) => [
    time,
    Math.max((1000 * (value - points[index][1])) / (time - points[index][0]), 0),
  ];
  return points
    .slice(1)
    .map(slope)
    .filter(([, value]) => Number.isFinite(value));
}
