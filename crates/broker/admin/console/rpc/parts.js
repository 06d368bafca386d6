// What the pages about RPC share.

import { h } from "../dom.js";
import { go, href } from "../state.js";
import { badge, muted } from "../widgets.js";

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const TONES = { answered: "good", accepted: "good", pending: "accent", unknown: null };

/** Milliseconds, with about three digits and a unit */
export function span(ms) {
  if (ms > 0 && ms < 1) return `${ms.toFixed(2)} ms`;
  return ms < 999.5 ? `${digits.format(ms)} ms` : `${digits.format(ms / 1000)} s`;
}

export const spanOrDash = (ms) => (ms == null ? muted("–") : span(ms));

export const processName = ({ program, pid, address }) =>
  address ? [program || "a client", pid && `pid ${pid}`, address].filter(Boolean).join(" · ") : "the API";

/** Whether a hop went wrong, or raised an exception */
export const hasFailed = (hop) =>
  Boolean(hop.failure) || (hop.verdict ? !(hop.verdict in TONES) : ["unroutable", "dropped"].includes(hop.outcome));

export const outcome = (hop) =>
  badge(hop.outcome, hop.failure ? "warn" : hasFailed(hop) ? "bad" : TONES[hop.outcome]);

export const callLink = (hop, label = hop.method) =>
  h("a.name", { href: href("rpc-call", { vhost: hop.vhost, id: hop.msg_id }) }, label);

export const traceLink = (id, label = id) => h("a.name", { href: href("rpc-trace", { id }) }, label);

export const shorten = (text, length) => ([...text].length > length ? `${[...text].slice(0, length - 1).join("")}…` : text);

/** Takes an id or a whole log line. One that names a call is explained, and any other is traced */
export function lookUpBox() {
  function onsubmit(event) {
    event.preventDefault();
    const id = new FormData(event.target).get("id").trim();
    const isRequest = /req-/.test(id) && !/message id|msg_id/i.test(id);
    if (id) go(isRequest ? "rpc-trace" : "rpc-call", { id });
  }
  const hint = "Message ID, request id or log line";
  const input = h("input", { name: "id", placeholder: hint, "aria-label": hint, size: 34, maxlength: 4000 });
  return h("form.row", { onsubmit }, input, h("button.primary", {}, "Explain"));
}
