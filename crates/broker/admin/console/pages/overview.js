import { get } from "../api.js";
import { chart, perSecond, remember } from "../chart.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { href, may } from "../state.js";
import {
  badge,
  bar,
  card,
  choice,
  columns,
  facts,
  heading,
  link,
  meter,
  muted,
  numbers,
  table,
  tiles,
} from "../widgets.js";

const SPANS = [
  ["60", "1 min"],
  ["600", "10 min"],
  ["3600", "1 hour"],
];
/** About so many points make a line, whatever the span */
const POINT_COUNT = 120;
const LONGEST = {
  page: 1,
  page_size: 6,
  sort: "messages",
  sort_reverse: true,
  columns: "vhost,name,messages,consumers",
};

export const overview = {
  path: "overview",
  label: "Overview",
  icon: "M3 12h4l3-7 4 14 3-7h4",

  async load({ span = "60" }, memory) {
    const [age, step] = [Number(span) + 10, Math.ceil(span / POINT_COUNT)];
    const [totals, longest, nodes] = await Promise.all([
      get("overview", { lengths_age: age, lengths_incr: step, msg_rates_age: age, msg_rates_incr: step }),
      get("queues", LONGEST),
      may("monitoring") ? get("nodes") : [],
    ]);
    // The broker's history is of all vhosts, so only a monitor gets it.
    const points = (group, name) =>
      group[`${name}_details`].samples?.map((it) => [it.timestamp, it.sample]).reverse() ??
      remember(memory, name, group[name]);
    const flow = (label, name) => ({ label, points: perSecond(points(totals.message_stats, name)) });
    const depth = (label, name) => ({ label, points: points(totals.queue_totals, name) });
    return {
      totals,
      nodes,
      longest,
      flows: [flow("Published", "publish"), flow("Delivered", "deliver_get"), flow("Redelivered", "redeliver")],
      depths: [depth("Ready", "messages_ready"), depth("Unacknowledged", "messages_unacknowledged")],
    };
  },

  view({ totals, nodes, longest, flows, depths }, { span = "60" }) {
    const spanMs = span * 1000;
    return [
      heading("Overview", `All virtual hosts · Arneb ${totals.implementation_version}`, choice("span", span, SPANS)),
      figures(totals),
      columns(
        chart("Message rates", flows, { spanMs, show: format.rate }),
        chart("Queued messages", depths, { spanMs }),
      ),
      nodes[0]?.role
        ? [columns(nodes.map(nodeCard)), longestQueues(longest, totals)]
        : columns(longestQueues(longest, totals), nodes.map(nodeCard)),
    ];
  },
};

function figures({ message_stats: stats, queue_totals: queued, object_totals: objects, messages_delayed }) {
  const unroutable = stats.drop_unroutable + stats.return_unroutable;
  return tiles(
    [
      "Published",
      format.rate(stats.publish_details.rate),
      `${format.compact(stats.publish)} in all, ${format.compact(unroutable)} unroutable`,
    ],
    ["Delivered", format.rate(stats.deliver_get_details.rate), `${format.compact(stats.deliver_get)} in all`],
    [
      "Ready",
      format.count(queued.messages_ready),
      messages_delayed
        ? `and ${format.count(messages_delayed)} delayed`
        : `in ${format.plural(objects.queues, "queue")}`,
    ],
    [
      "Unacknowledged",
      format.count(queued.messages_unacknowledged),
      `with ${format.plural(objects.consumers, "consumer")}`,
    ],
    ["Connections", format.count(objects.connections), `with ${format.plural(objects.channels, "channel")}`],
  );
}

/** A monitor's totals are of all vhosts, but its list only of those in which it has permissions */
function longestQueues({ items, total_count }, totals) {
  const queues = items.filter((it) => it.messages > 0);
  const hiddenCount = totals.object_totals.queues - total_count;
  const scope =
    hiddenCount > 0 &&
    `${format.plural(hiddenCount, "queue")} cannot be shown, since you have no permissions in their virtual hosts.`;
  return card(
    "Longest queues",
    queues.length === LONGEST.page_size &&
      h(
        "a.muted",
        { href: href("queues", { sort: "messages", descending: "true" }) },
        `The first ${queues.length}. See all`,
      ),
    table(
      queues,
      [
        { label: "Queue", cell: (it) => link("queue", it) },
        {
          label: "Consumers",
          cell: (it) => (it.consumers ? muted(format.count(it.consumers)) : badge("none", "warn")),
        },
        numbers("Messages", (it) => it.messages),
        { label: "", cell: (it) => bar(it.messages / queues[0].messages) },
      ],
      scope ? "The queues that you may see are empty." : "Every queue is empty.",
    ),
    scope && h("p.muted", {}, scope),
  );
}

function nodeCard(node) {
  const role = node.role && badge(node.role, { leader: "accent", joining: "warn" }[node.role]);
  const lag = ["Lag", node.lag == null ? null : `${format.count(node.lag)} in the log`];
  if (!node.running) return card(node.name, [role, badge("down", "bad")], facts([lag]));
  const alarm = (node.mem_alarm && "memory alarm") || (node.disk_free_alarm && "disk alarm");
  const ports = node.listeners.map((it) => `${it.protocol} ${it.port}`);
  return card(
    node.name,
    [role, alarm ? badge(alarm, "bad") : badge("running", "good")],
    meter(
      "Memory",
      `${format.bytes(node.mem_used)} of ${format.bytes(node.mem_limit)}`,
      node.mem_used / node.mem_limit,
    ),
    meter(
      "Disk",
      `${format.bytes(node.disk_free)} free, alarm at ${format.bytes(node.disk_free_limit)}`,
      node.disk_free_limit / node.disk_free,
    ),
    meter(
      "File descriptors",
      `${format.count(node.fd_used)} of ${format.count(node.fd_total)}`,
      node.fd_used / node.fd_total,
    ),
    facts([
      lag,
      ["Up for", format.duration(node.uptime)],
      ["Listens on", ports.join(" · ") || null],
      ["Journal", `${format.bytes(node.io_write_bytes)} in ${format.plural(node.io_sync_count, "sync")}`],
    ]),
  );
}
