// What the observer knows of the whole cloud, and of one method.

import { ApiError, get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { callLink, lookUpBox, outcome, span, spanOrDash, traceLink } from "../rpc/parts.js";
import { serviceMap } from "../rpc/services.js";
import { href } from "../state.js";
import { badge, card, columns, empty, heading, muted, numbers, row, searchBox, table, tiles } from "../widgets.js";
import { scopeName, vhostColumn } from "./queues.js";

const [ROWS_MAX, LATEST_COUNT] = [25, 8];
const [STEP_MS, STEP_COUNT] = [5000, 120];

const sum = (methods, key) => methods.reduce((total, it) => total + it[key], 0);
const latest = (items) => items.length === LATEST_COUNT && muted(`The latest ${LATEST_COUNT}`);
const clock = (hop) => muted(format.clock(hop.sent_at));

export const rpc = {
  path: "rpc",
  label: "RPC",
  icon: "M5 3v18M19 3v18M5 8h11m-3-3 3 3-3 3M19 16H8m3-3-3 3 3 3",
  isScoped: true,

  async load({ vhost }) {
    const parts = ["doctor", "methods", "map", "failures", "requests"];
    return Promise.all(parts.map((part) => get(`rpc/${part}`, { vhost, count: LATEST_COUNT })));
  },

  view: ([findings, methods, edges, failures, requests], params) => [
    heading("RPC", scopeName(params), lookUpBox()),
    figures(methods),
    card("Doctor", null, findings.length ? findingList(findings) : empty("None of the known faults is present.")),
    card("Services", null, edges.length ? serviceMap(edges) : empty("No RPC has passed through yet.")),
    methodTable(methods, params),
    columns(
      card(
        "Recent failures",
        latest(failures),
        table(
          failures.map((it) => it.call),
          [
            { label: "Sent", cell: clock },
            { label: "Method", cell: (it) => callLink(it) },
            { label: "Verdict", cell: outcome },
          ],
          "No call has failed lately.",
        ),
      ),
      card(
        "Recent requests",
        latest(requests),
        table(
          requests,
          [
            { label: "Sent", cell: clock },
            { label: "First method", cell: (it) => traceLink(it.request_id, it.method) },
            { label: "From", cell: (it) => muted(it.from) },
          ],
          "There has been no request lately.",
        ),
      ),
    ),
  ],
};

const figures = (methods) =>
  tiles(
    ["Rate", format.rate(sum(methods, "rate")), "calls and casts"],
    ["Calls", format.count(sum(methods, "calls")), `and ${format.plural(sum(methods, "casts"), "cast")}`],
    ["Open", format.count(sum(methods, "open")), "callers waiting"],
    ["Errors", format.count(sum(methods, "errors")), "replies with an exception"],
    ["Timeouts", format.count(sum(methods, "timeouts")), "no reply in time"],
  );

const findingList = (findings) => [
  findings
    .slice(0, ROWS_MAX)
    .map(({ fault, vhost, summary, cure }) =>
      h(
        "article.message.prose",
        {},
        row(badge(fault, "bad"), muted(`in ${vhost}`)),
        h("p", {}, format.prose(summary)),
        h("p.muted", {}, cure),
      ),
    ),
  findings.length > ROWS_MAX && empty(`arneb rpc doctor lists all ${format.count(findings.length)}.`),
];

function methodTable(methods, params) {
  const matching = methods.filter((it) => `${it.topic} ${it.method}`.includes(params.search ?? ""));
  const shown = matching.slice(0, ROWS_MAX);
  const page = ({ vhost, topic, method }) => href("rpc-method", { vhost, topic, name: method });
  const percentile = (label) => ({ label, isNumber: true, cell: (it) => spanOrDash(it.latency_ms?.[label]) });
  const count = muted(shown.length < methods.length && `${shown.length} of `, format.plural(methods.length, "method"));
  const list = table(
    shown,
    [
      { label: "Method", cell: (it) => h("a.name", { href: page(it) }, it.method) },
      { label: "Topic", cell: (it) => h("span.name.muted", {}, it.topic) },
      vhostColumn(params),
      numbers("Rate", (it) => it.rate, format.rate),
      percentile("p50"),
      percentile("p99"),
      ...["Calls", "Casts", "Errors", "Timeouts", "Open"].map((label) =>
        numbers(label, (it) => it[label.toLowerCase()]),
      ),
    ],
    "There are none.",
  );
  return card("Methods", [count, searchBox("Search methods")], list);
}

export const rpcMethod = {
  path: "rpc-method",
  parent: "rpc",

  async load({ vhost, topic = "", name = "" }) {
    const methods = await get("rpc/methods", { vhost, method: name });
    const found = methods.find((it) => it.topic === topic && it.method === name);
    if (!found) throw new ApiError(404, {});
    return found;
  },

  view(it) {
    const now = Date.now();
    const time = (moment) => now - 1000 * moment.seconds_ago;
    const latency = (key) => it.history.filter(({ replies }) => replies).map((moment) => [time(moment), moment[key]]);
    const sent = new Map(it.history.map((moment) => [time(moment), (1000 * moment.sent) / STEP_MS]));
    const steps = Array.from({ length: STEP_COUNT }, (_, index) => now - (STEP_COUNT - index) * STEP_MS);
    const spanMs = STEP_MS * STEP_COUNT;
    const latencies = [
      { label: "Mean", points: latency("mean_ms") },
      { label: "Slowest", points: latency("max_ms") },
    ];
    const rates = [{ label: "Sent", points: steps.map((at) => [at, sent.get(at) ?? 0]) }];
    return [
      heading(it.method, `Topic ${it.topic} in virtual host ${it.vhost}`),
      figures([it]),
      it.latency_ms && [
        tiles(...Object.entries(it.latency_ms).map(([name, ms]) => [name, span(ms), "of the latest replies"])),
        chart("Latency in milliseconds", latencies, { spanMs, show: span }),
      ],
      chart("Calls and casts a second", rates, { spanMs, show: format.rate }),
    ];
  },
};
