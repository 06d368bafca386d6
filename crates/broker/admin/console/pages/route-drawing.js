// A drawing of how messages get from exchanges to queues, and on from there when they die.

import { h } from "../dom.js";
import * as format from "../format.js";
import { KEY_FONT, labelsOf, measure } from "../labels.js";
import { href } from "../state.js";

const [BOX_WIDTH, BOX_HEIGHT_MIN, BOX_GAP, PADDING, MARGIN] = [200, 46, 14, 12, 18];
/** Each route that ends at a box has a port there, with room for its own label */
const PORT_HEIGHT = 22;
const [BEND, GAP_MIN, KEY_WIDTH_MAX] = [56, 96, 220];
const TONES = { "dead-letter": "bad", alternate: "warn" };

const nameOf = (node) => node.name || "(default)";

export function drawing(vhost, { nodes, routes }) {
  const keys = labelsOf(
    routes.flatMap((it) => it.keys.find(Boolean) ?? []),
    KEY_WIDTH_MAX,
    KEY_FONT,
  );
  const names = labelsOf(nodes.map(nameOf), BOX_WIDTH - 2 * PADDING);
  const boxes = nodes.map((node) => ({ ...node, label: names.get(nameOf(node)), incoming: [], next: [] }));
  const wires = routes.map((it) => ({ ...it, from: boxes[it.from], to: boxes[it.to], label: label(it, keys) }));
  for (const wire of wires) {
    wire.to.incoming.push(wire);
    wire.from.next.push(wire.to);
  }
  const [width, height] = arrange(boxes);
  // It shrinks a little before it scrolls.
  const style = `width: clamp(${0.8 * width}px, 100%, ${width}px)`;
  return h(
    "svg.map",
    { viewBox: `0 0 ${width} ${height}`, style, "aria-label": "Routes" },
    wires.map((it) => wire(it, boxes)),
    boxes.map((it) => box(vhost, it)),
  );
}

function label({ keys, key_count }, labels) {
  const key = keys.find(Boolean);
  return key ? labels.get(key) + (key_count > 1 ? ` +${key_count - 1}` : "") : "";
}

/**
 * Puts a box to the right of all that lead to it, cycles aside, and level with those that it found first.
 * Returns the width and the height of all.
 */
function arrange(boxes) {
  const finished = [];
  let bottom = MARGIN;
  function visit(box) {
    Object.assign(box, { column: 0, height: Math.max(BOX_HEIGHT_MIN, PORT_HEIGHT * box.incoming.length + 10) });
    const top = bottom;
    box.next.forEach((it) => it.height ?? visit(it));
    bottom = Math.max(bottom, top + box.height + BOX_GAP);
    box.y = (top + bottom - BOX_GAP - box.height) / 2;
    finished.unshift(box);
  }
  for (const box of [...boxes.filter((it) => !it.incoming.length), ...boxes]) box.height ?? visit(box);
  finished.forEach((box, index) => {
    box.incoming.sort((a, b) => a.from.y - b.from.y);
    for (const it of box.next) if (finished.indexOf(it) > index) it.column = Math.max(it.column, box.column + 1);
  });
  let right = 0;
  for (const [column, members] of [...Map.groupBy(boxes, (it) => it.column)].sort(([a], [b]) => a - b)) {
    const labelWidth = Math.max(0, ...members.flatMap((box) => box.incoming.map((it) => measure(it.label, KEY_FONT))));
    const x = right + (column ? Math.max(BEND + labelWidth + 14, GAP_MIN) : labelWidth + 2 * MARGIN);
    members.forEach((it) => Object.assign(it, { x, gapX: right }));
    right = x + BOX_WIDTH;
  }
  return [right + 2 * MARGIN, bottom + MARGIN];
}

function wire(route, boxes) {
  const { from, to, keys, key_count } = route;
  const port = to.incoming.indexOf(route) - (to.incoming.length - 1) / 2;
  const [x1, y1] = [from.x + BOX_WIDTH, from.y + from.height / 2];
  const [x2, y2] = [to.x - 2, to.y + to.height / 2 + PORT_HEIGHT * port];
  const below = Math.max(from.y + from.height, to.y + to.height) + BOX_GAP / 2;
  // A wire that ran behind a box would seem to lead through it, so it then bends late and not early.
  const isInTheWay = (it) => it.x > x1 && it.x < x2 && it.y <= y2 && y2 <= it.y + it.height;
  const bendX = boxes.some(isInTheWay) ? to.gapX : x1;
  const forward = `M${x1} ${y1}H${bendX}c${BEND / 2} 0 ${BEND / 2} ${y2 - y1} ${BEND} ${y2 - y1}H${x2}`;
  const back = `M${x1} ${y1}C${x1 + 24} ${y1} ${x1 + 24} ${below} ${x1} ${below}H${x2 - 12}C${x2 - 32} ${below} ${x2 - 32} ${y2} ${x2} ${y2}`;
  const more = key_count > keys.length ? [`and ${format.count(key_count - keys.length)} more`] : [];
  const lines = [`${nameOf(from)} → ${nameOf(to)}`, ...keys.map(format.exact), ...more];
  return h(
    "g.route",
    { class: TONES[route.kind] },
    h("title", {}, lines.join("\n")),
    h("path.wire", { d: x2 > x1 ? forward : back }),
    h("path", { d: `M${x2 - 5} ${y2 - 4}l5 4-5 4` }),
    route.label && h("text", { x: x2 - 10, y: y2 - 5 }, route.label),
  );
}

function box(vhost, it) {
  const [isQueue, middle] = [it.kind === "queue", it.y + it.height / 2];
  const note =
    isQueue && it.type
      ? `${format.compact(it.messages)} queued · ${format.plural(it.consumers, "consumer")}`
      : [it.type ?? "does not exist", it.routes_left_out > 0 && `${format.compact(it.routes_left_out)} more routes`]
          .filter(Boolean)
          .join(" · ");
  return h(
    "a",
    { class: it.kind, href: href(it.kind, { vhost, name: it.name || "amq.default" }) },
    h("title", {}, it.name),
    h("rect", { x: it.x, y: it.y, width: BOX_WIDTH, height: it.height, rx: isQueue ? 6 : 14 }),
    h("text", { x: it.x + PADDING, y: middle - 4 }, it.label),
    h("text.note", { x: it.x + PADDING, y: middle + 12 }, note),
  );
}
