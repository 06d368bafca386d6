import { get, getPage, path, post, remove } from "../api.js";
import { chart, remember } from "../chart.js";
import { ask, confirm } from "../dialog.js";
import * as format from "../format.js";
import { goBack } from "../state.js";
import { badge, button, card, chips, columns, facts, heading, link, muted, numbers, table, tiles } from "../widgets.js";
import { bindingsCard } from "./bindings.js";
import { peekCard } from "./messages.js";
import { publish } from "./publishing.js";
import { traits } from "./queues.js";

const SPAN_MS = 60_000;
const CONSUMERS_SHOWN_MAX = 50;

const address = ({ vhost, name }) => path`queues/${vhost}/${name}`;

export const queue = {
  path: "queue",
  parent: "queues",

  async load(params, memory) {
    const [it, bindings] = await Promise.all([get(address(params)), getPage(`${address(params)}/bindings`, params)]);
    const series = (label, value = 0) => ({ label, points: remember(memory, label, value) });
    const stats = it.message_stats;
    return {
      it,
      bindings,
      flows: [
        series("In", stats?.publish_details.rate),
        series("Out", stats?.deliver_get_details.rate),
        series("Redelivered", stats?.redeliver_details.rate),
      ],
      depths: [series("Ready", it.messages_ready), series("Unacknowledged", it.messages_unacknowledged)],
    };
  },

  view({ it, bindings, flows, depths }, _, memory) {
    const forgetPeek = () => delete memory.peek;
    const canEmpty = it.type !== "stream";
    return [
      heading(
        it.name,
        [`Queue in ${it.vhost}`, traits(it)],
        [
          button("Publish", () => publish(it.vhost, "amq.default", it.name)),
          canEmpty && button("Move", () => move(it, forgetPeek)),
          canEmpty && button("Purge", () => purge(it, forgetPeek), "danger"),
          button("Delete", () => destroy(it), "danger"),
        ],
      ),
      figures(it),
      columns(
        chart("Message rates", flows, { spanMs: SPAN_MS, show: format.rate }),
        chart("Queued messages", depths, { spanMs: SPAN_MS }),
      ),
      peekCard(it, memory),
      columns(
        bindingsCard("Bindings", bindings, {
          vhost: it.vhost,
          destination: it.name,
          destination_type: "queue",
        }),
        settings(it),
      ),
      consumers(it.consumer_details),
    ];
  },
};

function figures(it) {
  const stats = it.message_stats;
  return tiles(
    ["Ready", format.count(it.messages_ready), format.bytes(it.message_bytes_ready)],
    ["Unacknowledged", format.count(it.messages_unacknowledged), format.bytes(it.message_bytes_unacknowledged)],
    ["In", format.rate(stats?.publish_details.rate), `${format.compact(stats?.publish ?? 0)} in all`],
    ["Out", format.rate(stats?.deliver_get_details.rate), `${format.compact(stats?.deliver_get ?? 0)} in all`],
    [
      "Consumers",
      format.count(it.consumers),
      it.idle_since && `idle for ${format.duration(Date.now() - Date.parse(it.idle_since))}`,
    ],
  );
}

const settings = (it) =>
  card(
    "Settings",
    null,
    facts([
      ["Arguments", chips(it.arguments)],
      ["Policy", it.policy ?? muted("none")],
      ["Operator policy", it.operator_policy],
      ["From policies", chips(it.effective_policy_definition)],
      ["Delivery limit", it.delivery_limit?.toString()],
      ["In memory", format.bytes(it.memory)],
      ["Rejected or expired", format.count(it.messages_died)],
      ["Damaged on disk", it.messages_damaged > 0 && badge(format.count(it.messages_damaged), "bad")],
    ]),
  );

function consumers(all) {
  const more =
    all.length > CONSUMERS_SHOWN_MAX && muted(`The first ${CONSUMERS_SHOWN_MAX} of ${format.count(all.length)}`);
  return card(
    "Consumers",
    more,
    table(
      all.slice(0, CONSUMERS_SHOWN_MAX),
      [
        { label: "Tag", cell: (it) => it.consumer_tag },
        {
          label: "Connection",
          cell: (it) => link("connection", { name: it.channel_details.connection_name }),
        },
        { label: "User", cell: (it) => it.channel_details.user },
        { label: "State", cell: (it) => (it.active ? badge("active", "good") : badge("waiting")) },
        {
          label: "Prefetch",
          isNumber: true,
          cell: (it) => (it.ack_required ? it.prefetch_count || "unlimited" : "no acks"),
        },
        numbers("Unacked", (it) => it.messages_unacknowledged),
      ],
      "Nobody consumes from this queue.",
    ),
  );
}

function move(it, afterwards) {
  const targets = [
    ["queue", "Another queue"],
    ["exchange", "An exchange"],
    ["origin", "Where they died, for dead letters"],
  ];
  ask({
    title: `Move messages from ${it.name}`,
    text: "Each message is in exactly one of the two places at any moment, even through a crash.",
    verb: "Move",
    fields: [
      { name: "target", label: "To", options: targets },
      { name: "queue", label: "Queue", required: true, when: ({ target }) => target === "queue" },
      { name: "exchange", label: "Exchange", required: true, when: ({ target }) => target === "exchange" },
      {
        name: "key",
        label: "Routing key",
        placeholder: "each message's own",
        when: ({ target }) => target === "exchange",
      },
      { name: "count", label: "How many", type: "number", placeholder: "all that are ready" },
      {
        name: "skip",
        label: "Skip those that cannot be moved",
        type: "checkbox",
        hint: "They go to the back of this queue.",
      },
    ],
    async run({ target, queue, exchange, key, count, skip }) {
      const to = { origin: "origin", queue: { queue }, exchange: { exchange, routing_key: key || null } }[target];
      const { moved, skipped, stopped } = await post(`${address(it)}/move`, { to, count, skip });
      afterwards();
      const outcome = `Moved ${format.plural(moved, "message")}${skip ? `, and skipped ${format.count(skipped)}` : ""}.`;
      const advice = skip ? "" : " To go on past it, tick the box above.";
      if (stopped) throw new Error(`${outcome} The next one stays: ${stopped}.${advice}`);
      return outcome;
    },
  });
}

function purge(it, afterwards) {
  confirm(
    "Purge",
    it.name,
    `Its ready messages, ${format.count(it.messages_ready)} now, will be gone for good.`,
    async () => {
      await remove(`${address(it)}/contents`);
      afterwards();
      return `Purged ${it.name}.`;
    },
  );
}

function destroy(it) {
  confirm(
    "Delete",
    it.name,
    `The queue and its messages, ${format.count(it.messages)} now, will be gone for good.`,
    async () => {
      await remove(address(it));
      goBack("queues", it.vhost);
      return `Deleted ${it.name}.`;
    },
  );
}
