import { create, get, path, put, remove, within } from "../api.js";
import { ask, confirm, options, vhostField } from "../dialog.js";
import { h } from "../dom.js";
import { may } from "../state.js";
import { actions, badge, button, card, chips, heading, numbers, table } from "../widgets.js";
import { scopeName, vhostColumn } from "./queues.js";

const QUEUES = ["queues", "classic_queues", "quorum_queues", "streams"];
const KINDS = [
  {
    list: "policies",
    title: "Policies",
    noun: "policy",
    tag: "policymaker",
    targets: [...QUEUES, "exchanges", "all"],
    about: "A policy gives arguments to every queue or exchange whose name matches.",
  },
  {
    list: "operator-policies",
    title: "Operator policies",
    noun: "operator policy",
    tag: "administrator",
    targets: QUEUES,
    about: "An operator policy sets limits that neither clients nor policies can raise.",
  },
];

const address = (kind, { vhost, name }) => path`${kind.list}/${vhost}/${name}`;

export const policies = {
  path: "policies",
  label: "Policies",
  group: "Manage",
  icon: "M4 7h9m4 0h3M4 17h3m4 0h9M15 5a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM9 15a2 2 0 1 0 0 4 2 2 0 0 0 0-4z",
  isScoped: true,

  load: ({ vhost }) => Promise.all(KINDS.map((kind) => get(within(kind.list, vhost)))),

  view: (lists, params) => [
    heading("Policies", scopeName(params)),
    KINDS.map((kind, index) =>
      card(
        kind.title,
        may(kind.tag) && button(`New ${kind.noun}`, () => edit(kind), "small primary"),
        table(
          lists[index],
          [
            { label: "Name", cell: (it) => h("span.name", {}, it.name) },
            vhostColumn(params),
            { label: "Pattern", cell: (it) => h("code.chip", {}, it.pattern) },
            { label: "Applies to", cell: (it) => badge(it["apply-to"]) },
            { label: "Definition", cell: (it) => chips(it.definition) },
            numbers("Priority", (it) => it.priority),
            may(kind.tag) &&
              actions((it) => [
                button("Edit", () => edit(kind, it), "small"),
                button("Delete", () => destroy(kind, it), "small danger"),
              ]),
          ],
          `There is none. ${kind.about}`,
        ),
      ),
    ),
  ],
};

function edit(kind, old) {
  ask({
    title: old ? `Edit ${old.name}` : `New ${kind.noun}`,
    text: "It applies at once, to what exists too.",
    verb: "Save",
    fields: [
      !old && { name: "name", label: "Name", required: true },
      !old && vhostField(),
      {
        name: "pattern",
        label: "Pattern",
        value: old?.pattern,
        placeholder: "^notifications\\.",
        required: !old,
      },
      {
        name: "apply-to",
        label: "Applies to",
        value: old?.["apply-to"],
        options: options(...new Set([...kind.targets, old?.["apply-to"] ?? "queues"])),
      },
      {
        name: "definition",
        label: "Definition",
        type: "json",
        value: old && JSON.stringify(old.definition),
        placeholder: '{"max-length": 100000}',
        required: true,
      },
      {
        name: "priority",
        label: "Priority",
        type: "number",
        value: old?.priority ?? 0,
        hint: "Of those that match, only the highest applies.",
      },
    ],
    async run(values) {
      const policy = { ...old, ...values };
      await (old ? put : create)(address(kind, policy), policy);
      return `Saved ${policy.name}.`;
    },
  });
}

function destroy(kind, it) {
  confirm(
    "Delete",
    `the ${kind.noun} ${it.name}`,
    "What it matches loses its settings at once.",
    async () => {
      await remove(address(kind, it));
      return `Deleted ${it.name}.`;
    },
  );
}
