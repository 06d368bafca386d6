import { create, get, getPage, path, post, put, remove } from "../api.js";
import { ask, toast, vhostField } from "../dialog.js";
import { h } from "../dom.js";
import { session } from "../state.js";
import { actions, badge, button, chips, heading, muted, pagedTable, row } from "../widgets.js";

// Each value is a list of tags. A user's role is the last whose tags it has.
const ROLES = [
  ["", "None: AMQP only"],
  ["management", "Management: its own virtual hosts"],
  ["policymaker", "Policymaker: those, and their policies"],
  ["monitoring", "Monitoring: those, and all totals, clients and nodes"],
  ["policymaker,monitoring", "Policymaker and monitoring"],
  ["administrator", "Administrator: changes everything"],
];
const ROLE_TAGS = ROLES.flatMap(([role]) => tagsOf(role));
const RIGHTS = [
  ["configure", "Configure", "What it may declare and delete."],
  ["write", "Write", "What it may publish to."],
  ["read", "Read", "What it may consume from."],
];

export const users = {
  path: "users",
  label: "Users",
  icon: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8zM4 20c1-3 4-4.5 8-4.5s7 1.5 8 4.5",
  tag: "administrator",

  async load(params) {
    const [list, permissions] = await Promise.all([
      getPage("users", params, { columns: "name,tags,limits" }),
      get("permissions"),
    ]);
    return { list, permissions: Map.groupBy(permissions, (it) => it.user) };
  },

  view: ({ list, permissions }) => [
    heading(
      "Users",
      "New permissions apply at once, to open connections too. A new password applies from the next login",
      button("New user", add, "primary"),
    ),
    pagedTable("user", list, [
      { label: "Name", cell: (it) => h("span.name", {}, it.name) },
      {
        label: "Tags",
        cell: (it) =>
          row(
            it.tags.map((tag) => badge(tag, "accent")),
            chips(it.limits),
          ),
      },
      {
        label: "Virtual hosts",
        cell: (it) => row(permissions.get(it.name)?.map(permissionButton) ?? muted("none")),
      },
      actions((it) => [
        button("Grant", () => grant(it.name, permissions.get(it.name) ?? []), "small"),
        permissions.has(it.name) && button("Revoke", () => revoke(it.name, permissions.get(it.name)), "small"),
        button("Edit", () => withLockoutCheck(it, edit), "small"),
        button("Delete", () => withLockoutCheck(it, destroy), "small danger"),
      ]),
    ]),
  ],
};

function permissionButton(it) {
  const isFull = RIGHTS.every(([right]) => it[right] === ".*");
  return button(
    [it.vhost, !isFull && muted(" · limited")],
    () => setPermission(it.user, [it], it.vhost),
    "small wrapping",
  );
}

const passwordField = { name: "password", label: "Password", type: "password", autocomplete: "new-password" };

function add() {
  ask({
    title: "New user",
    text: "It can enter no virtual host until you grant it one.",
    verb: "Create",
    fields: [
      { name: "name", label: "Name", required: true },
      { ...passwordField, required: true },
      { name: "tags", label: "Role in the console", options: ROLES },
    ],
    async run({ name, ...user }) {
      await create(path`users/${name}`, user);
      return `Created ${name}.`;
    },
  });
}

function tagsOf(role) {
  return role.split(",").filter(Boolean);
}

/** Calls `open` with the user, and with a field to tick if no other administrator can log in */
async function withLockoutCheck(user, open) {
  // Whoever sees this page is an administrator, so nobody else can be the last.
  if (user.name !== session.user.name) return open(user, null);
  try {
    const all = await get("users", { columns: "name,tags,password_hash" });
    const isOther = (it) => it.name !== user.name && it.tags.includes("administrator") && it.password_hash;
    open(user, all.some(isOther) ? null : lockoutField);
  } catch (error) {
    toast(error.message, "bad");
  }
}

const lockoutField = {
  name: "lockout",
  type: "checkbox",
  required: true,
  label: "Leave the broker with no administrator",
  hint: "You are the last. To get another, restart the broker with --default-user and a password.",
};

function edit({ name, tags: oldTags }, lockout) {
  const [oldRole] = ROLES.findLast(([role]) => tagsOf(role).every((tag) => oldTags.includes(tag)));
  const extras = [...new Set(["impersonator", ...oldTags])].filter((tag) => !ROLE_TAGS.includes(tag));
  ask({
    title: `Edit ${name}`,
    verb: "Save",
    fields: [
      { ...passwordField, placeholder: "unchanged" },
      {
        name: "closesConnections",
        label: "Close this user's connections",
        type: "checkbox",
        hint: "Otherwise those that logged in with the old password stay open.",
        when: ({ password }) => password !== "",
      },
      { name: "role", label: "Tags", options: ROLES, value: oldRole },
      ...extras.map((tag, index) => ({
        name: `extra${index}`,
        type: "checkbox",
        label: `Also ${tag}`,
        value: oldTags.includes(tag),
      })),
      lockout && { ...lockout, when: ({ role }) => role !== "administrator" },
    ],
    async run({ password, closesConnections, role, ...ticked }) {
      const tags = [
        ...(role === oldRole ? oldTags.filter((tag) => ROLE_TAGS.includes(tag)) : tagsOf(role)),
        ...extras.filter((_, index) => ticked[`extra${index}`]),
      ];
      const { password_hash, hashing_algorithm } = await get(path`users/${name}`);
      await put(path`users/${name}`, password ? { password, tags } : { password_hash, hashing_algorithm, tags });
      if (!closesConnections) return `Saved ${name}.`;
      // The new password has ended the user's own login.
      if (name === session.user.name) await post("login", { username: name, password });
      await remove(path`connections/username/${name}`);
      return `Saved ${name}, and closed its connections.`;
    },
  });
}

function grant(user, held) {
  const vhost = session.vhosts.find((name) => !held.some((it) => it.vhost === name));
  const { value = session.vhosts[0], ...field } = vhostField(vhost);
  const label = (name) => (held.some((it) => it.vhost === name) ? `${name} (has permissions)` : name);
  const options = session.vhosts.map((name) => [name, label(name)]);
  setPermission(user, held, value, { ...field, value, options });
}

/** The fields show what the user has in the chosen vhost, so that saving never widens it unseen */
function setPermission(user, held, first, vhostChoice) {
  const rightsIn = (vhost) => {
    const old = held.find((it) => it.vhost === vhost);
    return Object.fromEntries(RIGHTS.map(([name]) => [name, old?.[name] ?? ".*"]));
  };
  ask({
    title: vhostChoice ? `Grant ${user} a virtual host` : `Permissions of ${user} in ${first}`,
    text: "Each is a regular expression for names. An empty one allows nothing.",
    verb: "Save",
    fields: [
      vhostChoice,
      ...RIGHTS.map(([name, label, hint]) => ({ name, label, hint, value: rightsIn(first)[name] })),
    ],
    adjust: (name, { vhost }) => name === "vhost" && rightsIn(vhost),
    async run({ vhost = first, ...rights }) {
      await put(path`permissions/${vhost}/${user}`, rights);
      return `Saved the permissions of ${user}.`;
    },
  });
}

function revoke(user, held) {
  ask({
    title: `Revoke a virtual host from ${user}`,
    verb: "Revoke",
    isDangerous: true,
    fields: [{ name: "vhost", label: "Virtual host", options: held.map((it) => [it.vhost, it.vhost]) }],
    async run({ vhost }) {
      await remove(path`permissions/${vhost}/${user}`);
      return `${user} can no longer enter ${vhost}.`;
    },
  });
}

function destroy({ name }, lockout) {
  ask({
    title: `Delete the user ${name}?`,
    text: name === session.user.name ? "That is you: you will be logged out." : "Its connections will be closed.",
    verb: "Delete",
    isDangerous: true,
    fields: [lockout],
    async run() {
      await remove(path`users/${name}`);
      return `Deleted ${name}.`;
    },
  });
}
