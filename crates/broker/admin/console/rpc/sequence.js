// One request as a sequence diagram: a lane for each service, and an arrow for each message.

import { h } from "../dom.js";
import { labelsOf } from "../labels.js";
import { hasFailed, processName, span } from "./parts.js";

const [GUTTER, LANE, HEAD_WIDTH, HEAD_HEIGHT, ROW, MARGIN, LOOP] = [64, 270, 190, 48, 58, 18, 28];

export function sequenceDiagram(hops) {
  const ends = hops.flatMap((hop) => [
    [hop.from, hop.sender],
    [hop.to, hop.receiver],
  ]);
  const names = [...new Set(ends.map(([name]) => name))];
  const x = (name) => GUTTER + LANE * (names.indexOf(name) + 0.5);
  const messages = hops.flatMap(messagesOf).sort((a, b) => a.at - b.at);
  const [width, height] = [GUTTER + LANE * names.length, 2 * MARGIN + HEAD_HEIGHT + ROW * (messages.length + 0.3)];
  // It shrinks to fit for as long as it can be read, and then scrolls.
  const style = `min-width: ${0.7 * width}px`;
  const heads = labelsOf(names, HEAD_WIDTH - 16);
  const labels = labelsOf(
    messages.map((it) => it.label),
    LANE - 16,
  );
  const lane = (name) => {
    const process = ends.find(([other, process]) => other === name && process)?.[1];
    return h(
      "g.exchange",
      {},
      h("title", {}, process ? processName(process) : name),
      h("path.life", { d: `M${x(name)} ${MARGIN + HEAD_HEIGHT}V${height - MARGIN}` }),
      h("rect", { x: x(name) - HEAD_WIDTH / 2, y: MARGIN, width: HEAD_WIDTH, height: HEAD_HEIGHT, rx: 10 }),
      h("text", { x: x(name), y: MARGIN + 20 }, heads.get(name)),
      h("text.note", { x: x(name), y: MARGIN + 37 }, whereabouts(process)),
    );
  };
  return h(
    "svg.map.sequence",
    { viewBox: `0 0 ${width} ${height}`, width, style, role: "img", "aria-label": "Sequence diagram" },
    names.map(lane),
    messages.map((it, index) =>
      arrow(it, labels.get(it.label), [x(it.from), x(it.to)], MARGIN + HEAD_HEIGHT + ROW * (index + 0.75)),
    ),
  );
}

const whereabouts = (process) =>
  process ? [process.pid && `pid ${process.pid}`, process.address].filter(Boolean).join(" on ") : "no receiver";

/** A hop's request, and its reply if there was one */
function messagesOf(hop) {
  const { from, to, offset_ms: at, reply_ms, queued_ms } = hop;
  const [isBad, hasReply] = [hasFailed(hop), reply_ms != null];
  const wait = queued_ms ? `queued ${span(queued_ms)}` : queued_ms === 0 && "delivered at once";
  const notes = [hop.kind, wait, isBad && !hasReply && hop.outcome];
  const note = notes.filter(Boolean).join(" · ");
  const request = { from, to, at, note, label: hop.method, tone: isBad && !hasReply ? "bad" : "accent" };
  const reply = { from: to, to: from, at: at + reply_ms, label: hop.outcome, tone: isBad && "bad", isReply: true };
  return hasReply ? [request, { ...reply, note: `after ${span(reply_ms)}` }] : [request];
}

function arrow({ at, label, note, tone, isReply }, shortLabel, [x1, x2], y) {
  const way = x2 > x1 ? 1 : -1;
  const [line, tipY] = x1 === x2 ? [`M${x1} ${y - 8}h${LOOP}v16H${x2}`, y + 8] : [`M${x1} ${y}H${x2}`, y];
  // Beside the sender, where no other lane's line crosses the words.
  const middle = x1 + ((x1 === x2 ? 1 : way) * LANE) / 2;
  return h(
    "g.hop",
    { class: tone },
    h("title", {}, label),
    h("text.note.time", { x: GUTTER + 16, y: y + 4 }, at ? `+${span(at)}` : "0"),
    h("path", { d: line, class: isReply && "reply" }),
    h("path", { d: `M${x2 - 8 * way} ${tipY - 4.5}L${x2} ${tipY}l${-8 * way} 4.5` }),
    h("text", { x: middle, y: y - 8 }, shortLabel),
    h("text.note", { x: middle, y: y + 16 }, note),
  );
}
