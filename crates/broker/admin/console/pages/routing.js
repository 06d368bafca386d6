// A drawing of how messages get from exchanges to queues, and on from there when they die.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { href, session } from "../state.js";
import { card, empty, heading, muted, row, searchBox } from "../widgets.js";

const [BOX_WIDTH, BOX_HEIGHT, ROW_HEIGHT, MARGIN] = [176, 46, 60, 18];
const [BEND, GAP_MIN, LETTER_WIDTH, LABEL_LENGTH_MAX] = [56, 96, 6.7, 30];
const TONES = { "dead-letter": "bad", alternate: "warn" };

export const routing = {
  path: "routing",
  label: "Routing",
  icon: "M3 10h5v4H3zM16 4h5v4h-5zM16 16h5v4h-5zM8 12h4m4-6h-4v12h4",
  isScoped: true,

  async load({ vhost = session.vhosts[0], search }) {
    const none = { nodes: [], routes: [], route_count: 0 };
    return { vhost, ...(vhost ? await get(path`routing/${vhost}`, { name: search }) : none) };
  },

  view({ vhost, nodes, routes, route_count }, { search }) {
    const shown = routes.length < route_count && `${format.count(routes.length)} of `;
    const tools = h(
      "header",
      {},
      row(searchBox("Search names and keys"), muted(shown, format.plural(route_count, "route"))),
      row(
        h("span.legend.dashed.bad", {}, "Dead letters"),
        h("span.legend.dashed.warn", {}, "To an alternate exchange"),
      ),
    );
    const nothing = search
      ? "Nothing matches."
      : "Nothing is bound. The default exchange reaches each queue by its name.";
    return [
      heading("Routing", vhost && `Virtual host ${vhost}`),
      card(
        null,
        null,
        tools,
        routes.length ? h("div.scroll", {}, drawing(vhost, nodes, routes)) : empty(nothing),
      ),
    ];
  },
};

/** A box is to the right of all that lead to it, cycles aside, and level with those it found first */
function arrange(nodes, routes) {
  const boxes = nodes.map((node) => ({ ...node, column: 0, next: [] }));
  routes.forEach(({ from, to }) => boxes[from].next.push(boxes[to]));
  const finished = [];
  let rowCount = 0;
  function visit(box) {
    box.isSeen = true;
    const rows = box.next.flatMap((it) => (it.isSeen ? [] : [visit(it)]));
    box.row = rows.length ? (rows[0] + rows.at(-1)) / 2 : rowCount++;
    finished.unshift(box);
    return box.row;
  }
  const sources = boxes.filter((_, index) => !routes.some(({ to }) => to === index));
  for (const box of [...sources, ...boxes]) if (!box.isSeen) visit(box);
  finished.forEach((box, index) => {
    for (const it of box.next)
      if (finished.indexOf(it) > index) it.column = Math.max(it.column, box.column + 1);
  });
  return { boxes, rowCount, columnCount: 1 + Math.max(...boxes.map((it) => it.column)) };
}

function drawing(vhost, nodes, routes) {
  const { boxes, rowCount, columnCount } = arrange(nodes, routes);
  boxes.forEach((box, index) => {
    box.incoming = routes.filter(({ to }) => to === index);
    box.label = label(box.incoming);
    box.y = MARGIN + box.row * ROW_HEIGHT;
  });
  let right = 0;
  for (let column = 0; column < columnCount; column++) {
    const members = boxes.filter((it) => it.column === column);
    const labelWidth = LETTER_WIDTH * Math.max(0, ...members.map((it) => it.label.length));
    const x = right + (column ? Math.max(BEND + labelWidth + 14, GAP_MIN) : labelWidth + 2 * MARGIN);
    members.forEach((it) => (it.x = x));
    right = x + BOX_WIDTH;
  }
  const [width, height] = [right + 2 * MARGIN, rowCount * ROW_HEIGHT + 2 * MARGIN];
  // It shrinks a little before it scrolls.
  const style = `width: clamp(${0.8 * width}px, 100%, ${width}px)`;
  return h(
    "svg.map",
    { viewBox: `0 0 ${width} ${height}`, style, "aria-label": "Routes" },
    routes.map((route) => wire(route, boxes[route.from], boxes[route.to])),
    boxes.map((it) => box(vhost, it)),
  );
}

/** In the middle, since generated names differ at their ends */
function cut(text, length) {
  const [letters, tailLength] = [[...text], Math.floor(length / 3)];
  return letters.length > length
    ? [...letters.slice(0, length - tailLength - 1), "…", ...letters.slice(-tailLength)].join("")
    : text;
}

/** Routes that meet at a box share one label, since theirs would cover each other */
function label(routes) {
  const key = routes.flatMap((it) => it.keys).find(Boolean);
  const more = routes.reduce((sum, it) => sum + it.key_count, 0) - 1;
  return key ? cut(key, LABEL_LENGTH_MAX) + (more > 0 ? ` +${more}` : "") : "";
}

function wire(route, from, to) {
  const [x1, y1, x2, y2] = [from.x + BOX_WIDTH, from.y + BOX_HEIGHT / 2, to.x - 2, to.y + BOX_HEIGHT / 2];
  const below = Math.max(y1, y2) + ROW_HEIGHT / 2;
  const forward = `M${x1} ${y1}c${BEND / 2} 0 ${BEND / 2} ${y2 - y1} ${BEND} ${y2 - y1}H${x2}`;
  const back = `M${x1} ${y1}C${x1 + 24} ${y1} ${x1 + 24} ${below} ${x1} ${below}H${x2 - 12}C${x2 - 32} ${below} ${x2 - 32} ${y2} ${x2} ${y2}`;
  return h(
    "g.route",
    { class: TONES[route.kind] },
    h("title", {}, [`${from.name || "(default)"} → ${to.name || "(default)"}`, ...route.keys].join("\n")),
    h("path.wire", { d: x2 > x1 ? forward : back }),
    h("path", { d: `M${x2 - 5} ${y2 - 4}l5 4-5 4` }),
    route === to.incoming[0] && to.label && h("text", { x: x2 - 10, y: y2 - 6 }, to.label),
  );
}

function box(vhost, it) {
  const isQueue = it.kind === "queue";
  const note =
    isQueue && it.type
      ? `${format.compact(it.messages)} queued · ${format.plural(it.consumers, "consumer")}`
      : [
          it.type ?? "does not exist",
          it.routes_left_out > 0 && `${format.compact(it.routes_left_out)} more routes`,
        ]
          .filter(Boolean)
          .join(" · ");
  return h(
    "a",
    { class: it.kind, href: href(it.kind, { vhost, name: it.name || "amq.default" }) },
    h("title", {}, it.name),
    h("rect", { x: it.x, y: it.y, width: BOX_WIDTH, height: BOX_HEIGHT, rx: isQueue ? 6 : 14 }),
    h("text", { x: it.x + 12, y: it.y + 19 }, cut(it.name || "(default)", 21)),
    h("text.note", { x: it.x + 12, y: it.y + 35 }, note),
  );
}
