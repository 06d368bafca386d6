import { create, getPage, path, within } from "../api.js";
import { ask, options, reporting, vhostField } from "../dialog.js";
import * as format from "../format.js";
import { go, session } from "../state.js";
import { badge, button, heading, link, muted, numbers, pagedTable, row } from "../widgets.js";
import { argumentFields, gather, reviewArguments } from "./arguments.js";

const PUBLISHED = "message_stats.publish_details.rate";
const DELIVERED = "message_stats.deliver_get_details.rate";
const COLUMNS = `vhost,name,type,durable,exclusive,auto_delete,policy,operator_policy,consumers,messages_ready,messages_unacknowledged,${PUBLISHED},${DELIVERED}`;

export const queues = {
  path: "queues",
  label: "Queues",
  icon: "M3 7h18v10H3zM9 7v10M13 7v10M17 7v10",
  isScoped: true,

  load: (params) => getPage(within("queues", params.vhost), params, { columns: COLUMNS }),

  view: (list, params) => [
    heading("Queues", scopeName(params), button("New queue", reporting(declare), "primary")),
    pagedTable("queue", list, [
      { label: "Name", sort: "name", cell: (it) => link("queue", it) },
      vhostColumn(params),
      { label: "Type", sort: "type", cell: (it) => row(traits(it)) },
      numbers("Ready", (it) => it.messages_ready, format.count, "messages_ready"),
      numbers("Unacked", (it) => it.messages_unacknowledged, format.count, "messages_unacknowledged"),
      numbers("Consumers", (it) => it.consumers, format.count, "consumers"),
      numbers("In", (it) => it.message_stats?.publish_details.rate, format.rate, PUBLISHED),
      numbers("Out", (it) => it.message_stats?.deliver_get_details.rate, format.rate, DELIVERED),
    ]),
  ],
};

export const scopeName = ({ vhost }) => (vhost ? `Virtual host ${vhost}` : "All virtual hosts");

export const vhostColumn = ({ vhost }) =>
  !vhost && session.vhosts.length > 1 && { label: "Virtual host", cell: (it) => muted(it.vhost) };

/** Badges for a queue or an exchange */
export const traits = (it) => [
  badge(it.type, it.type !== "classic" && "accent"),
  it.exclusive ? badge("exclusive") : !it.durable && badge("transient"),
  it.auto_delete && badge("auto-delete"),
  it.internal && badge("internal"),
  it.policy && badge(`policy ${it.policy}`, "good"),
  it.operator_policy && badge(`operator policy ${it.operator_policy}`, "warn"),
];

/** As the broker decides it, where only a classic queue can be transient */
const typeOf = ({ type, vhost, durable, arguments: table }) =>
  type || table["x-queue-type"] || (durable && session.queueTypes.get(vhost)) || "classic";

async function declare() {
  const fields = await argumentFields((values) => typeOf({ ...values, arguments: {} }));
  ask({
    title: "New queue",
    verb: "Create",
    fields: [
      { name: "name", label: "Name", required: true },
      { ...vhostField(), isShort: true },
      {
        name: "type",
        label: "Type",
        isShort: true,
        options: [["", "the virtual host's default"], ...options("classic", "quorum", "stream")],
      },
      { name: "durable", label: "Survives a restart", type: "checkbox", value: true },
      ...fields,
      { name: "arguments", label: "Arguments", type: "json", hint: "Any others, as a JSON object." },
    ],
    review: (values) => reviewArguments(typeOf(values), gather(fields, values)),
    async run(values) {
      const { vhost, name, durable } = values;
      const table = { ...gather(fields, values), "x-queue-type": typeOf(values) };
      await create(path`queues/${vhost}/${name}`, { durable, arguments: table });
      go("queue", { vhost, name });
      return `Created ${name}.`;
    },
  });
}
