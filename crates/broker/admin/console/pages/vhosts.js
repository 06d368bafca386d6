import { create, getPage, path, remove, request } from "../api.js";
import { ask, options, reporting, tell } from "../dialog.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { parseObject } from "../json.js";
import { href } from "../state.js";
import { actions, badge, bullets, button, heading, muted, numbers, pagedTable } from "../widgets.js";

export const vhosts = {
  path: "vhosts",
  label: "Virtual hosts",
  icon: "m12 3 9 5-9 5-9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  tag: "administrator",

  load: (params) => getPage("vhosts", params),

  view: (list) => [
    heading("Virtual hosts", "Each has its own exchanges, queues and permissions", [
      button("Export definitions", reporting(download)),
      button("Import definitions", upload),
      button("New virtual host", add, "primary"),
    ]),
    pagedTable("virtual host", list, [
      {
        label: "Name",
        sort: "name",
        cell: (it) => h("a.name", { href: href("queues", { vhost: it.name }) }, it.name),
      },
      { label: "Description", cell: (it) => muted(it.description) },
      { label: "Default queue type", cell: (it) => badge(it.default_queue_type) },
      numbers("Messages", (it) => it.messages, format.count, "messages"),
      numbers("Published", (it) => it.message_stats.publish_details.rate, format.rate),
      actions((it) =>
        it.protected_from_deletion ? badge("protected") : button("Delete", () => destroy(it), "small danger"),
      ),
    ]),
  ],
};

function add() {
  ask({
    title: "New virtual host",
    verb: "Create",
    fields: [
      { name: "name", label: "Name", required: true },
      { name: "description", label: "Description" },
      {
        name: "default_queue_type",
        label: "Default queue type",
        options: options("classic", "quorum", "stream"),
      },
    ],
    async run({ name, ...vhost }) {
      await create(path`vhosts/${name}`, vhost);
      return `Created ${name}.`;
    },
  });
}

function destroy({ name, messages }) {
  ask({
    title: `Delete the virtual host ${name}?`,
    text: `All its exchanges, queues and messages, ${format.count(messages)} now, will be gone for good.`,
    verb: "Delete",
    isDangerous: true,
    fields: [{ name: "typed", label: "Type its name", required: true }],
    async run({ typed }) {
      if (typed !== name) throw new Error("That is not its name.");
      await remove(path`vhosts/${name}`);
      return `Deleted ${name}.`;
    },
  });
}

async function download() {
  const url = URL.createObjectURL(await (await request("GET", "definitions")).blob());
  Object.assign(document.createElement("a"), { href: url, download: "definitions.json" }).click();
  URL.revokeObjectURL(url);
}

function upload() {
  ask({
    title: "Import definitions",
    text: "From Arneb or RabbitMQ. The file is checked whole first. It adds and replaces, and deletes nothing.",
    verb: "Import",
    fields: [{ name: "file", label: "File", type: "file", required: true }],
    async run({ file }) {
      const contents = describe(parseObject(await file.text(), "The file"));
      if (!contents) throw new Error("The file defines nothing: it has no users, queues or any other list.");
      const response = await request("POST", "definitions", file);
      if (response.status === 204) return `Imported ${contents}.`;
      const { warnings } = await response.json();
      tell("Imported, with notes", h("p", {}, `The file had ${contents}.`), bullets(warnings));
    },
  });
}

const LISTS = [
  ["users", "user"],
  ["vhosts", "virtual host"],
  ["permissions", "permission"],
  ["topic_permissions", "topic permission"],
  ["global_parameters", "global parameter"],
  ["parameters", "parameter"],
  ["policies", "policy", "policies"],
  ["exchanges", "exchange"],
  ["queues", "queue"],
  ["bindings", "binding"],
];

function describe(definitions) {
  const present = LISTS.filter(([key]) => definitions[key]?.length > 0);
  return present.map(([key, ...nouns]) => format.plural(definitions[key].length, ...nouns)).join(", ");
}
