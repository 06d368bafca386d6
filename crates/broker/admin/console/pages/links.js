import { get, path, remove, within } from "../api.js";
import { ask, confirm } from "../dialog.js";
import { h } from "../dom.js";
import { may } from "../state.js";
import { actions, badge, button, card, heading, muted, numbers, table } from "../widgets.js";
import { scopeName, vhostColumn } from "./queues.js";

const TONES = { running: "good", starting: "warn" };

const shovelPath = ({ vhost, name }) => path`shovels/vhost/${vhost}/${name}`;
const linkPath = ({ vhost, id, node }) => path`federation-links/vhost/${vhost}/${id}/${node}`;
const place = (name, uri) => [h("span.name", {}, name), " ", muted(uri)];

const progress = [
  { label: "State", cell: (it) => badge(it.state ?? it.status, TONES[it.state ?? it.status] ?? "bad") },
  numbers("Moved", (it) => it.forwarded),
  numbers("A second", (it) => Math.round(it.forwarded_details.rate)),
  { label: "Last error", cell: (it) => muted(it.last_error) },
];

export const links = {
  path: "links",
  label: "Shovels and federation",
  tag: "policymaker",
  icon: "M4 8h14m-4-4 4 4-4 4M20 16H6m4-4-4 4 4 4",
  isScoped: true,

  load: ({ vhost }) => Promise.all(["shovels", "federation-links"].map((it) => get(within(it, vhost)))),

  view: ([shovels, federation], params) => [
    heading("Shovels and federation", scopeName(params)),
    card(
      "Shovels",
      null,
      table(
        shovels,
        [
          { label: "Name", cell: (it) => h("span.name", {}, it.name) },
          vhostColumn(params),
          { label: "From", cell: (it) => place(it.src_queue ?? it.src_exchange, it.src_uri) },
          { label: "To", cell: (it) => place(it.dest_queue ?? it.dest_exchange, it.dest_uri) },
          ...progress,
          may("policymaker") &&
            actions((it) => [
              button("Restart", () => restart(it.name, shovelPath(it)), "small"),
              button("Delete", () => destroy(it), "small danger"),
            ]),
        ],
        "There is none. A shovel moves messages from one queue or exchange to another.",
      ),
    ),
    card(
      "Federation links",
      null,
      table(
        federation,
        [
          { label: "Name", cell: (it) => [h("span.name", {}, it[it.type]), " ", badge(it.type)] },
          vhostColumn(params),
          { label: "Upstream", cell: (it) => place(it.upstream, it.uri) },
          ...progress,
          may("policymaker") && actions((it) => button("Restart", () => restart(it[it.type], linkPath(it)), "small")),
        ],
        "There is none. A policy federates the exchanges and queues that it matches.",
      ),
    ),
  ],
};

function restart(name, address) {
  ask({
    title: `Restart ${name}?`,
    text: "It connects again at once.",
    verb: "Restart",
    run: () => remove(`${address}/restart`).then(() => `Restarted ${name}.`),
  });
}

function destroy(it) {
  confirm("Delete", `the shovel ${it.name}`, "What it has not moved stays at the source.", () =>
    remove(shovelPath(it)).then(() => `Deleted ${it.name}.`),
  );
}
