// What is around the pages: the navigation, and the login.

import { get, post, remove } from "./api.js";
import { labelled, toast } from "./dialog.js";
import { h } from "./dom.js";
import { leaveForIssuer, returnFromIssuer } from "./issuer.js";
import { pages } from "./pages.js";
import { go, href, may, redraw, refresh, route, session } from "./state.js";
import { button, icon, muted } from "./widgets.js";

const CONTRAST = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zv18M12 8h4M12 12h6M12 16h4";
const DOOR = "M10 4H6a2 2 0 0 0-2 2v12a2 2 0 0 0 2 2h4M10 12h10m-4-4 4 4-4 4";

const { dataset } = document.documentElement;
dataset.theme = localStorage.getItem("arneb-theme") ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = next === system ? "" : next;
  localStorage.setItem("arneb-theme", dataset.theme);
}

const logOut = () => remove("login").then(refresh, (error) => toast(error.message, "bad"));

const brand = (note) =>
  h(
    "div.brand",
    {},
    h("img", { src: "console/icon.svg", alt: "" }),
    h("div", {}, h("b", {}, "Arneb"), h("small", { title: note }, note)),
  );

/** The vhost that the user chose last, which the navigation carries from page to page */
let scope;

export function frame(current, broker, main) {
  if (current?.isScoped) scope = route().params.vhost;
  if (!session.vhosts.includes(scope)) scope = undefined;
  const entry = (page) => {
    const isCurrent = page.path === (current?.parent ?? current?.path);
    const props = {
      href: href(page.path, page.isScoped ? { vhost: scope } : {}),
      "aria-current": isCurrent && "page",
    };
    return [page.group && h("h2", {}, page.group), h("a", props, icon(page.icon), page.label)];
  };
  const tool = (label, drawing, onclick) =>
    h("button.plain", { "aria-label": label, title: label, onclick }, icon(drawing));
  const account = h(
    "footer",
    {},
    h("span.name", {}, session.user.name),
    tool("Switch theme", CONTRAST, switchTheme),
    tool("Log out", DOOR, logOut),
  );
  const isOffered = (page) => page.label && (!page.tag || may(page.tag)) && (page.isPresent?.(broker) ?? true);
  const entries = pages.filter(isOffered).map(entry);
  const side = h("aside", {}, brand(broker?.cluster_name), scopeMenu(current), h("nav", {}, entries), account);
  return h("div.frame", { key: "frame" }, side, main);
}

function scopeMenu(current) {
  function onchange({ target }) {
    scope = target.value;
    const list = pages.find((page) => page.path === (current?.parent ?? current?.path));
    go(list?.isScoped ? list.path : "queues", { vhost: scope });
  }
  const all = [["", "All virtual hosts"], ...session.vhosts.map((name) => [name, name])];
  const menu = { "aria-label": "Show virtual host", value: scope ?? "", onchange };
  return h(
    "select",
    menu,
    all.map(([value, label]) => h("option", { value }, label)),
  );
}

const REFUSALS = {
  Not_Authorized: "The user name or the password is wrong.",
  "Not management user": "This user has no tag that opens the console.",
};
let refusal = null;
let hasIssuer = false;

function showRefusal(error) {
  refusal = REFUSALS[error.message] ?? error.message;
  redraw();
}

/** Call it before the first page loads */
export async function prepareLogin() {
  await returnFromIssuer().catch(showRefusal);
  hasIssuer = (await get("auth").catch(() => null))?.oauth_enabled;
}

export function login(problem) {
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await post("login", Object.fromEntries(new FormData(event.target)));
      refusal = null;
      refresh();
    } catch (error) {
      showRefusal(error);
    }
  }
  const fields = [
    { name: "username", label: "User name", autocomplete: "username", required: true },
    { name: "password", label: "Password", type: "password", autocomplete: "current-password" },
  ];
  const alert = (problem || refusal) && h("p.banner", { role: "alert" }, problem || refusal);
  const form = h(
    "form.card",
    { onsubmit },
    brand(location.host),
    fields.map((it) => labelled(it)),
    alert,
    h("button.primary", {}, "Log in"),
    hasIssuer && button("Use single sign-on", () => leaveForIssuer().catch(showRefusal)),
  );
  return h("div.login", { key: "login" }, form, muted("Any user with a management tag can log in."));
}
