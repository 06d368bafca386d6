// Keeps the page that the address names loaded and drawn.

import { get } from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { frame, login, prepareLogin } from "./frame.js";
import { pages } from "./pages.js";
import { rememberRoute, route, session } from "./state.js";
import { empty } from "./widgets.js";

const PERIOD_MS = 2000;
/** A broker that is slow to answer, twice in a row, is asked less often */
const PAUSE_FACTOR = 5;
/** The last page may stay so long while the next one loads, which spares the user a flash */
const HANDOVER_MS = 200;
/** A load that takes longer gets a banner */
const PATIENCE_MS = 3000;

/** The open page: `{ key, page, memory, data, params, loadedAt, error, isLate }` */
let visit = null;
let broker = null;
/** For the next load, or while one is under way for its banner */
let timer = null;
/** Counts loads, so that a late answer cannot replace a newer one */
let loadCount = 0;
let lastLoadMs = 0;

function open() {
  document.querySelectorAll("dialog").forEach((it) => it.close());
  const page = pages.find((it) => it.path === route().page);
  visit = { key: location.hash, page, memory: {}, isLate: visit?.isLate };
  scrollTo(0, 0);
  setTimeout(() => session.user && draw(), HANDOVER_MS);
  load();
}

/** With every load, since an administrator may change the user's rights at any time */
async function loadSession() {
  const [user, vhosts, overview] = await Promise.all([
    get("whoami"),
    get("vhosts", { columns: "name,default_queue_type" }),
    get("overview", { columns: "cluster_name,alarm,has_volume_service" }),
  ]);
  const queueTypes = new Map(vhosts.map((it) => [it.name, it.default_queue_type]));
  return [{ user, vhosts: [...queueTypes.keys()], queueTypes }, overview];
}

function handleLateness() {
  visit.isLate = true;
  draw();
}

async function load() {
  clearTimeout(timer);
  timer = setTimeout(handleLateness, PATIENCE_MS);
  rememberRoute();
  const [number, began, { params }] = [++loadCount, performance.now(), route()];
  const outcome = { error: null, isLate: false };
  try {
    const [who, overview] = await loadSession();
    if (number !== loadCount) return;
    Object.assign(session, who);
    broker = overview;
    const data = await visit.page?.load(params, visit.memory);
    Object.assign(outcome, { params, data, loadedAt: Date.now() });
  } catch (error) {
    outcome.error = error;
    // What was last seen stays while the broker is away, but not once it says otherwise.
    if (error.status < 500) outcome.data = null;
  }
  if (number !== loadCount) return;
  clearTimeout(timer);
  Object.assign(visit, outcome);
  const loadMs = outcome.error ? 0 : performance.now() - began;
  if (outcome.error?.needsLogin) {
    document.querySelector("dialog")?.close();
    [session.user, visit.memory] = [null, {}];
  } else if (!document.hidden) {
    timer = setTimeout(load, Math.max(PERIOD_MS, PAUSE_FACTOR * Math.min(loadMs, lastLoadMs)));
  }
  lastLoadMs = loadMs;
  draw();
}

function draw() {
  const { key, page, data, params, memory, loadedAt, error, isLate } = visit;
  const root = document.getElementById("app");
  document.title = [session.user && (params?.name ?? page?.label), "Arneb"].filter(Boolean).join(" · ");
  const trouble = isLate ? "The broker does not answer." : !error?.needsLogin && error?.message;
  if (!session.user) return render(root, login(trouble));
  const isMissing = !page || error?.status === 404;
  const isStale = Boolean(trouble && data);
  const problems = [
    broker?.alarm && `The broker is ${broker.alarm}. Publishers are blocked until that is over.`,
    !isMissing && trouble && [trouble, isStale && ` This page is as it was at ${format.clock(loadedAt)}.`],
  ];
  const content = isMissing
    ? empty("This does not exist, or has been deleted.")
    : data
      ? page.view(data, params, memory)
      : !trouble && empty("Loading…");
  const banners = problems.map((text) => text && h("p.banner", { role: "alert" }, text));
  render(root, frame(page, broker, h("main", { key, class: isStale && "stale" }, banners, content)));
}

await prepareLogin();
addEventListener("hashchange", open);
addEventListener("arneb:draw", draw);
addEventListener("arneb:load", load);
document.addEventListener("visibilitychange", () => document.hidden || load());
open();
