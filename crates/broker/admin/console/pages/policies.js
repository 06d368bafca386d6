import { create, get, path, post, put, remove, within } from "../api.js";
import { ask, options, vhostField } from "../dialog.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { may } from "../state.js";
import { actions, badge, bullets, button, card, chips, heading, muted, numbers, table } from "../widgets.js";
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
            {
              label: "Pattern",
              cell: (it) => (it.pattern ? h("code.chip", {}, format.exact(it.pattern)) : muted("every name")),
            },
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
    text: "It applies to what exists too. You will see what it changes there before it is saved.",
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
        hint: "A regular expression. An empty one matches every name.",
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
    review: (values) => preview(kind, { ...old, ...values }, { ...old, ...values }),
    async run(values) {
      const policy = { ...old, ...values };
      await (old ? put : create)(address(kind, policy), policy);
      return `Saved ${policy.name}.`;
    },
  });
}

function destroy(kind, it) {
  ask({
    title: `Delete the ${kind.noun} ${it.name}?`,
    text: "What it matches loses its settings at once.",
    verb: "Delete",
    isDangerous: true,
    review: () => preview(kind, it, null),
    async run() {
      await remove(address(kind, it));
      return `Deleted ${it.name}.`;
    },
  });
}

const OUTCOMES = {
  loses: "would lose it",
  gains: "would gain it",
  changes: "would get its new settings",
  passes_over: "would not get it",
};

/** What would happen if `policy` took the place of `it`, or null if nothing that exists is concerned */
async function preview(kind, it, policy) {
  const { counts, removed_count, items } = await post(`${address(kind, it)}/preview`, { policy });
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const sums = Object.entries(counts).map(([outcome, count]) => `${format.count(count)} ${OUTCOMES[outcome]}`);
  return (
    total > 0 && [
      h("b", {}, `Of the queues and exchanges that exist, ${sums.join(", ")}.`),
      removed_count > 0 && h("p.banner", {}, `${format.plural(removed_count, "message")} would be removed at once.`),
      bullets(items.map(describe)),
      total > items.length && muted(`These are the first ${items.length} of ${format.count(total)}.`),
    ]
  );
}

function describe(it) {
  const fate = it.are_dead_lettered ? "dead-lettered" : "dropped";
  const notes = [
    it.foreign_key && `${it.foreign_key} is not for a ${it.type} queue.`,
    it.outcome === "loses" && it.policy && `It would get ${it.policy} instead.`,
    it.removed_count > 0 && `${format.plural(it.removed_count, "message")} would be ${fate}.`,
    it.ages_out_sooner && "Its older messages would be dropped.",
    it.expires_sooner && "It would be deleted, with its messages, once it has been unused for long enough.",
  ];
  const name = h("b", {}, format.exact(it.name));
  return [name, ` (${it.type}) ${OUTCOMES[it.outcome]}. `, notes.filter(Boolean).join(" ")];
}
