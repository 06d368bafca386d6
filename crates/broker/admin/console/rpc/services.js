// A drawing of which service calls which. Services call each other both ways, so they form a ring.

import { h } from "../dom.js";
import * as format from "../format.js";
import { labelsOf } from "../labels.js";
import { numbers, table } from "../widgets.js";

const [BOX_WIDTH, BOX_HEIGHT, MARGIN, BOW] = [168, 40, 24, 22];
const SERVICES_MAX = 14;

/** `edges` come busiest first, and those are the ones that are drawn */
export function serviceMap(edges) {
  const all = [...new Set(edges.flatMap(({ from, to }) => [from, to]))];
  const names = all.slice(0, SERVICES_MAX);
  const isDrawn = ({ from, to }) => from !== to && names.includes(from) && names.includes(to);
  const { true: drawn = [], false: others } = Object.groupBy(edges, isDrawn);
  const why =
    all.length > names.length ? `The drawing has the busiest ${names.length} of ${all.length} services. ` : "";
  return [ring(names, drawn), others && [h("p.muted", {}, why, "These are not in the drawing:"), list(others)]];
}

const list = (edges) =>
  table(edges, [
    ...["From", "To"].map((label) => ({ label, cell: (it) => h("span.name", {}, it[label.toLowerCase()]) })),
    ...["Calls", "Casts", "Failures"].map((label) => numbers(label, (it) => it[label.toLowerCase()])),
  ]);

function ring(names, drawn) {
  const labels = labelsOf(names, BOX_WIDTH - 16);
  const radii = [Math.min(200 + 24 * names.length, 440), names.length > 2 ? 30 + 17 * names.length : 0];
  const [width, height] = [2 * (radii[0] + MARGIN) + BOX_WIDTH, 2 * (radii[1] + MARGIN) + BOX_HEIGHT];
  const place = (name, index) => {
    const angle = Math.PI * (1 + (2 * index) / names.length);
    return [name, { x: width / 2 + radii[0] * Math.cos(angle), y: height / 2 + radii[1] * Math.sin(angle) }];
  };
  const places = new Map(names.map(place));
  return h(
    "svg.map.services",
    { viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": "Which service calls which" },
    drawn.map((edge) => arrow(edge, places.get(edge.from), places.get(edge.to))),
    [...places].map(([name, { x, y }]) =>
      h(
        "g.exchange",
        {},
        h("title", {}, name),
        h("rect", { x: x - BOX_WIDTH / 2, y: y - BOX_HEIGHT / 2, width: BOX_WIDTH, height: BOX_HEIGHT, rx: 10 }),
        h("text", { x, y: y + 4.5 }, labels.get(name)),
      ),
    ),
  );
}

/** Where the line from a box's centre to `target` leaves the box */
function rim(centre, target) {
  const [dx, dy] = [target.x - centre.x, target.y - centre.y];
  const share = 1 / Math.max(Math.abs(dx) / (BOX_WIDTH / 2 + 4), Math.abs(dy) / (BOX_HEIGHT / 2 + 4));
  return { x: centre.x + dx * share, y: centre.y + dy * share };
}

/** It bows to one side, so that the arrow back has the other */
function arrow({ from, to, calls, casts, failures }, a, b) {
  const length = Math.hypot(b.x - a.x, b.y - a.y);
  const side = { x: (b.y - a.y) / length, y: (a.x - b.x) / length };
  const bend = { x: (a.x + b.x) / 2 + 2 * BOW * side.x, y: (a.y + b.y) / 2 + 2 * BOW * side.y };
  const [start, end] = [rim(a, bend), rim(b, bend)];
  const along = (axis) => 0.36 * start[axis] + 0.48 * bend[axis] + 0.16 * end[axis];
  const degrees = (Math.atan2(end.y - bend.y, end.x - bend.x) * 180) / Math.PI;
  const counts = [
    calls && format.plural(calls, "call"),
    casts && format.plural(casts, "cast"),
    failures && `${format.count(failures)} failed`,
  ];
  return h(
    "g.route",
    { class: failures && "bad" },
    h("title", {}, `${from} → ${to}`),
    h("path", { d: `M${start.x} ${start.y}Q${bend.x} ${bend.y} ${end.x} ${end.y}` }),
    h("path", { d: "M-7-4L0 0-7 4", transform: `translate(${end.x} ${end.y}) rotate(${degrees})` }),
    h("text", { x: along("x"), y: along("y") + 4 }, counts.filter(Boolean).join(" · ")),
  );
}
