import { get, getPage, path, remove } from "../api.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { goBack } from "../state.js";
import {
  actions,
  badge,
  button,
  card,
  chips,
  facts,
  heading,
  link,
  muted,
  numbers,
  pagedTable,
  pager,
  row,
  table,
  tiles,
} from "../widgets.js";
import { scopeName, vhostColumn } from "./queues.js";

const TONES = { running: "good", flow: "warn", blocked: "bad" };

const address = ({ name }) => path`connections/${name}`;
const state = (it) => [badge(it.state, TONES[it.state]), it.ssl && badge("TLS", "accent")];
const byteRate = (number) => `${format.bytes(number)}/s`;

export const connections = {
  path: "connections",
  label: "Connections",
  icon: "M9 3v5m6-5v5M6 8h12v3a6 6 0 0 1-12 0zm6 9v4",
  isScoped: true,

  load: (params) =>
    getPage(params.vhost ? path`vhosts/${params.vhost}/connections` : "connections", params, {
      search_in: "user,protocol,client_properties",
    }),

  view: (list, params) => [
    heading("Connections", scopeName(params)),
    pagedTable(
      "connection",
      list,
      [
        {
          label: "From",
          sort: "name",
          cell: (it) => link("connection", { name: it.name }, it.name.split(" -> ")[0]),
        },
        {
          label: "Client",
          sort: "user_provided_name",
          cell: (it) =>
            it.user_provided_name
              ? h("span.name", {}, it.user_provided_name)
              : muted(format.value(it.client_properties.product ?? "")),
        },
        { label: "Protocol", sort: "protocol", cell: (it) => it.protocol },
        { label: "User", sort: "user", cell: (it) => it.user },
        vhostColumn(params),
        { label: "State", sort: "state", cell: (it) => row(state(it)) },
        numbers("Channels", (it) => it.channels, format.count, "channels"),
        numbers("In", (it) => it.recv_oct_details.rate, byteRate, "recv_oct_details.rate"),
        numbers("Out", (it) => it.send_oct_details.rate, byteRate, "send_oct_details.rate"),
        actions((it) => button("Close", () => close(it), "small")),
      ],
      "No client is connected.",
    ),
  ],
};

export const connection = {
  path: "connection",
  parent: "connections",

  load: (params) => Promise.all([get(address(params)), getPage(`${address(params)}/channels`, params)]),

  view: ([it, channels]) => [
    heading(
      it.user_provided_name ?? it.name,
      [`${it.user} in ${it.vhost}`, state(it)],
      button("Close", () => close(it), "danger"),
    ),
    tiles(
      ["In", byteRate(it.recv_oct_details.rate), `${format.bytes(it.recv_oct)} in all`],
      ["Out", byteRate(it.send_oct_details.rate), `${format.bytes(it.send_oct)} in all`],
      ["Open for", format.duration(Date.now() - it.connected_at), `since ${format.moment(it.connected_at)}`],
    ),
    card(
      "Channels",
      pager(channels),
      table(
        channels.items,
        [
          { label: "Number", cell: (it) => it.number },
          {
            label: "Mode",
            cell: (it) => [it.confirm && badge("confirms"), it.transactional && badge("transactions")],
          },
          numbers("Consumers", (it) => it.consumer_count),
          numbers("Prefetch", (it) => it.prefetch_count),
          numbers("Unacked", (it) => it.messages_unacknowledged),
          numbers("Published", (it) => it.message_stats.publish_details.rate, format.rate),
          numbers("Delivered", (it) => it.message_stats.deliver_get_details.rate, format.rate),
        ],
        "No channel is open.",
      ),
    ),
    card(
      "Client",
      null,
      facts([
        ["Socket", it.name],
        ["Protocol", it.protocol],
        ["Login", it.auth_mechanism],
        ["TLS", it.ssl && `${it.ssl_protocol}, ${it.ssl_cipher}`],
        ["Certificate", it.peer_cert_subject],
        ["Heartbeat", it.timeout ? `${it.timeout} s` : "off"],
        ["Largest frame", it.frame_max > 0 && format.bytes(it.frame_max)],
        ["Properties", chips(it.client_properties)],
      ]),
    ),
  ],
};

function close(it) {
  confirm("Close", `the connection ${it.name}`, "What it has not acknowledged goes back to its queues.", async () => {
    await remove(address(it));
    goBack("connections", it.vhost);
    return "Closed the connection.";
  });
}
