// Keeps the page that the address names loaded and drawn.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import { frame, login, prepareLogin } from "./frame.js";
import { pages } from "./pages.js";
import { route, session } from "./state.js";
import { empty } from "./widgets.js";

const PERIOD_MS = 2000;
/** A broker that is slow to answer is asked less often */
const PAUSE_FACTOR = 5;

/** The open page: `{ key, page, memory, data, params, error }` */
let visit = null;
let broker = null;
let timer = null;
/** Counts loads, so that a late answer cannot replace a newer one */
let loadCount = 0;
let isSessionStale = true;

function open() {
  const page = pages.find((it) => it.path === route().page);
  visit = { key: location.hash, page, memory: {} };
  scrollTo(0, 0);
  load();
}

async function loadSession() {
  const [user, vhosts] = await Promise.all([get("whoami"), get("vhosts", { columns: "name" })]);
  Object.assign(session, { user, vhosts: vhosts.map((it) => it.name) });
}

async function load() {
  clearTimeout(timer);
  const [number, began, { params }] = [++loadCount, performance.now(), route()];
  const outcome = { error: null };
  try {
    if (isSessionStale) await loadSession();
    broker = await get("overview", { columns: "cluster_name,implementation_version,alarm" });
    if (number !== loadCount) return;
    isSessionStale = false;
    Object.assign(outcome, { params, data: await visit.page?.load(params, visit.memory) });
  } catch (error) {
    outcome.error = error;
    // What was last seen stays while the broker is away, but not once it says otherwise.
    if (error.status < 500) outcome.data = null;
  }
  if (number !== loadCount) return;
  Object.assign(visit, outcome);
  if (outcome.error?.needsLogin) {
    document.querySelector("dialog")?.close();
    [session.user, visit.memory, isSessionStale] = [null, {}, true];
  } else if (!document.hidden) {
    timer = setTimeout(load, Math.max(PERIOD_MS, PAUSE_FACTOR * (performance.now() - began)));
  }
  draw();
}

function draw() {
  const { key, page, data, params, memory, error } = visit;
  const root = document.getElementById("app");
  document.title = [session.user && (params?.name ?? page?.label), "Arneb"].filter(Boolean).join(" · ");
  if (!session.user) return render(root, login(!error?.needsLogin && error?.message));
  const isMissing = !page || error?.status === 404;
  const problems = [
    broker?.alarm && `The broker is ${broker.alarm}. Publishers are blocked until that is over.`,
    !isMissing && error?.message,
  ];
  const content = isMissing
    ? empty("This does not exist, or has been deleted.")
    : data && page.view(data, params, memory);
  const banners = problems.map((text) => text && h("p.banner", { role: "alert" }, text));
  render(root, frame(page, broker, h("main", { key }, banners, content)));
}

await prepareLogin();
addEventListener("hashchange", open);
addEventListener("arneb:draw", draw);
addEventListener("arneb:load", load);
addEventListener("arneb:refresh", () => {
  isSessionStale = true;
  load();
});
document.addEventListener("visibilitychange", () => document.hidden || load());
open();
