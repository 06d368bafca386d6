// The routes of a vhost, and where one message would go.

import { get, path, post } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { parseObject } from "../json.js";
import { session, setParams } from "../state.js";
import { badge, button, card, empty, heading, link, muted, row, searchBox } from "../widgets.js";
import { drawing } from "./route-drawing.js";

export const routing = {
  path: "routing",
  label: "Routing",
  icon: "M3 10h5v4H3zM16 4h5v4h-5zM16 16h5v4h-5zM8 12h4m4-6h-4v12h4",
  isScoped: true,

  async load(params) {
    const { vhost = session.vhosts[0], search } = params;
    if (!vhost) return { graph: { nodes: [], routes: [], route_count: 0 } };
    const trial = params.exchange && (await tryRoute(vhost, params).catch((error) => ({ error })));
    return { vhost, trial, graph: trial?.graph ?? (await get(path`routing/${vhost}`, { name: search })) };
  },

  view: ({ vhost, trial, graph }, params) => [
    heading("Routing", vhost && `Virtual host ${vhost}`),
    vhost && card("Where would a message go?", trialForm(params), trial && destinations(vhost, trial)),
    routes(vhost, graph, params, Boolean(trial?.graph)),
  ],
};

async function tryRoute(vhost, { exchange, key = "", headers = "{}" }) {
  return post(path`routing/${vhost}/${exchange}`, { routing_key: key, headers: parseObject(headers, "Headers") });
}

function trialForm(params) {
  function onsubmit(event) {
    event.preventDefault();
    const { exchange, key, headers } = Object.fromEntries(new FormData(event.target));
    setParams({ exchange: exchange || "amq.default", key, headers });
  }
  const input = (name, label) =>
    h("input", { name, placeholder: label, "aria-label": label, value: params[name] ?? "" });
  const clear = () => setParams({ exchange: null, key: null, headers: null });
  return h(
    "form.row",
    { onsubmit },
    input("exchange", "Exchange"),
    input("key", "Routing key"),
    input("headers", "Headers, as JSON"),
    h("button.primary", {}, "Try"),
    params.exchange && button("Clear", clear),
  );
}

function destinations(vhost, { error, queues, queue_count, is_random, is_delayed }) {
  if (error) return h("article.message", {}, h("p.banner", { role: "alert" }, error.message));
  const where = queue_count ? `to ${format.plural(queue_count, "queue")}` : is_delayed ? "nowhere yet" : "to no queue";
  return h(
    "article.message",
    {},
    h(
      "p",
      {},
      `It would go ${where}. `,
      is_delayed && "An exchange would hold it until its delay is over. ",
      is_random && "An exchange on the way picks at random, so this is one possibility. ",
      queue_count > queues.length && `These are the first ${queues.length}.`,
    ),
    queues.map((it) =>
      row(link("queue", { vhost, name: it.name }), it.is_full && badge("full: it would refuse it", "bad")),
    ),
  );
}

function routes(vhost, graph, { search }, isOfTrial) {
  const count = format.plural(graph.route_count, "route");
  const shown = graph.routes.length < graph.route_count ? `${format.count(graph.routes.length)} of ${count}` : count;
  const tools = h(
    "header",
    {},
    row(!isOfTrial && searchBox("Search names and keys"), muted(shown, isOfTrial && " on its way")),
    row(h("span.legend.dashed.bad", {}, "Dead letters"), h("span.legend.dashed.warn", {}, "To an alternate exchange")),
  );
  const nothing = isOfTrial
    ? "It would pass through no binding."
    : search
      ? "Nothing matches."
      : "Nothing is bound. The default exchange reaches each queue by its name.";
  return card(null, null, tools, graph.routes.length ? h("div.scroll", {}, drawing(vhost, graph)) : empty(nothing));
}
