// Why one call ended as it did, and where one request went.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { callLink, lookUpBox, outcome, processName, span, spanOrDash, traceLink } from "../rpc/parts.js";
import { sequenceDiagram } from "../rpc/sequence.js";
import { badge, card, columns, empty, facts, heading, muted, row, table } from "../widgets.js";

/** The broker sends no more */
const HOPS_MAX = 1000;

const offset = { label: "At", isNumber: true, cell: (it) => muted(`+${span(it.offset_ms)}`) };

export const rpcCall = {
  path: "rpc-call",
  parent: "rpc",

  load: ({ id, vhost }) => get(path`rpc/calls/${id}`, { vhost }),

  view: ({ verdict, msg_id, summary, advice, steps, call }) => [
    heading(call?.method ?? "Call", `Message ID ${msg_id}`, lookUpBox()),
    card(
      "Verdict",
      null,
      h(
        "article.message.prose",
        {},
        row(call ? outcome(call) : badge(verdict)),
        h("p", {}, format.prose(summary)),
        h("p.muted", {}, format.prose(advice)),
      ),
    ),
    call &&
      columns(
        card("What happened", null, table(steps, [offset, { label: "Step", cell: (it) => h("p.prose", {}, it.what) }])),
        card(
          "The call",
          null,
          facts([
            ["Sent", format.moment(call.sent_at)],
            ["Virtual host", call.vhost],
            ["Exchange", call.exchange],
            ["Routing key", call.routing_key],
            ["Caller", processName(call.sender)],
            ["Server", call.receiver && processName(call.receiver)],
            ["Request", call.request_id && traceLink(call.request_id)],
          ]),
        ),
      ),
  ],
};

export const rpcTrace = {
  path: "rpc-trace",
  parent: "rpc",

  load: ({ id }) => Promise.all([get(path`rpc/requests/${id}`), get("rpc")]),

  view([hops, { since, last_gap_at }]) {
    const [first] = hops;
    if (!first) {
      const nothing = `No hop of this request is known. The broker remembers those since ${format.moment(since)}.`;
      return [heading("Request", null, lookUpBox()), card(null, null, empty(nothing))];
    }
    const process = (it) => muted(it ? processName(it) : "–");
    const list = table(hops, [
      offset,
      { label: "Method", cell: (it) => (it.msg_id ? callLink(it) : h("span.name", {}, it.method)) },
      { label: "To", cell: (it) => h("span.name.muted", {}, it.routing_key || it.topic) },
      { label: "Receiver", cell: (it) => process(it.receiver) },
      { label: "Queued", isNumber: true, cell: (it) => spanOrDash(it.queued_ms) },
      { label: "Reply", isNumber: true, cell: (it) => spanOrDash(it.reply_ms) },
      { label: "Outcome", cell: outcome },
    ]);
    return [
      heading(
        first.method,
        `${first.global_request_id ?? first.request_id}, ${format.moment(first.sent_at)}`,
        lookUpBox(),
      ),
      last_gap_at >= first.sent_at &&
        h("p.banner", {}, "The observer has missed some traffic, so hops may be missing."),
      card("Sequence", null, h("div.scroll", {}, sequenceDiagram(hops))),
      card("Hops", hops.length === HOPS_MAX && muted(`The first ${format.count(HOPS_MAX)}`), list),
    ];
  },
};
