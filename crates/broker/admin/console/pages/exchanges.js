import { create, get, getPage, path, remove, within } from "../api.js";
import { ask, confirm, options, vhostField } from "../dialog.js";
import * as format from "../format.js";
import { go, goBack } from "../state.js";
import { button, card, chips, exchangeLink, facts, heading, numbers, pagedTable, row, tiles } from "../widgets.js";
import { reviewArguments } from "./arguments.js";
import { bindingsCard } from "./bindings.js";
import { publish } from "./publishing.js";
import { scopeName, traits, vhostColumn } from "./queues.js";

const TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash", "x-modulus-hash", "x-random"];
const DELAYED = "x-delayed-message";

const address = ({ vhost, name }) => path`exchanges/${vhost}/${name}`;

export const exchanges = {
  path: "exchanges",
  label: "Exchanges",
  icon: "M3 12h6c4 0 4-6 8-6h4m-3-3 3 3-3 3M9 12c4 0 4 6 8 6h4m-3-3 3 3-3 3",
  isScoped: true,

  load: (params) => getPage(within("exchanges", params.vhost), params),

  view: (list, params) => [
    heading("Exchanges", scopeName(params), button("New exchange", declare, "primary")),
    pagedTable("exchange", list, [
      { label: "Name", sort: "name", cell: (it) => exchangeLink(it.vhost, it.name) },
      vhostColumn(params),
      { label: "Type", sort: "type", cell: (it) => row(traits(it)) },
      numbers(
        "In",
        (it) => it.message_stats?.publish_in_details.rate,
        format.rate,
        "message_stats.publish_in_details.rate",
      ),
      numbers(
        "Out",
        (it) => it.message_stats?.publish_out_details.rate,
        format.rate,
        "message_stats.publish_out_details.rate",
      ),
    ]),
  ],
};

export const exchange = {
  path: "exchange",
  parent: "exchanges",

  load: (params) => Promise.all([get(address(params)), getPage(`${address(params)}/bindings/source`, params)]),

  view([it, bindings], params) {
    const { vhost, name, message_stats: stats } = it;
    const isBuiltIn = params.name.startsWith("amq.");
    return [
      heading(
        name || "(default)",
        [`Exchange in ${vhost}`, traits(it)],
        [
          !it.internal && button("Publish", () => publish(vhost, params.name)),
          name && button("Show routing", () => go("routing", { vhost, search: name })),
          !isBuiltIn && button("Delete", () => destroy(it), "danger"),
        ],
      ),
      tiles(
        ["In", format.rate(stats?.publish_in_details.rate), `${format.compact(stats?.publish_in ?? 0)} in all`],
        ["Out", format.rate(stats?.publish_out_details.rate), `${format.compact(stats?.publish_out ?? 0)} in all`],
        ["Bindings", format.count(bindings.total_count)],
        ...(it.type === DELAYED ? [["Delayed", format.count(it.messages_delayed)]] : []),
      ),
      bindingsCard("Routes to", bindings, { vhost, source: name }),
      chips(it.arguments) && card("Settings", null, facts([["Arguments", chips(it.arguments)]])),
    ];
  },
};

function declare() {
  ask({
    title: "New exchange",
    verb: "Create",
    fields: [
      { name: "name", label: "Name", required: true },
      vhostField(),
      { name: "type", label: "Type", options: options(...TYPES, "x-local-random", DELAYED) },
      {
        name: "later",
        label: "After the delay",
        options: options(...TYPES),
        when: ({ type }) => type === DELAYED,
      },
      {
        name: "arguments",
        label: "Arguments",
        type: "json",
        placeholder: '{"alternate-exchange": "unrouted"}',
      },
      { name: "durable", label: "Survives a restart", type: "checkbox", value: true },
    ],
    review: (values) => reviewArguments("exchange", values.arguments),
    async run({ vhost, name, later, ...exchange }) {
      if (later) exchange.arguments = { ...exchange.arguments, "x-delayed-type": later };
      await create(address({ vhost, name }), exchange);
      go("exchange", { vhost, name });
      return `Created ${name}.`;
    },
  });
}

function destroy(it) {
  const delayed = it.messages_delayed ? `, and so do ${format.plural(it.messages_delayed, "delayed message")}` : "";
  confirm("Delete", it.name, `Its bindings go with it${delayed}.`, async () => {
    await remove(address(it));
    goBack("exchanges", it.vhost);
    return `Deleted ${it.name}.`;
  });
}
