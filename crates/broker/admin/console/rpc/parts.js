// What the pages about RPC share.

import { post } from "../api.js";
import { toast } from "../dialog.js";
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

export const outcome = (hop) => badge(hop.outcome, hop.failure ? "warn" : hasFailed(hop) ? "bad" : TONES[hop.outcome]);

export const callLink = (hop, label = hop.method) =>
  h("a.name", { href: href("rpc-call", { vhost: hop.vhost, id: hop.msg_id }) }, label);

export const traceLink = (id, label = id) => h("a.name", { href: href("rpc-trace", { id }) }, label);

/** Takes an id, a log line or a whole traceback. One that names a call is explained, and any other is traced */
export function lookUpBox() {
  async function onsubmit(event) {
    event.preventDefault();
    try {
      const { kind, id } = await post("rpc/find", { text: new FormData(event.target).get("text") });
      go(kind === "call" ? "rpc-call" : "rpc-trace", { id });
    } catch (error) {
      toast(error.message, "bad");
    }
  }
  const hint = "Message ID, request id or traceback";
  const input = h("input", { name: "text", placeholder: hint, "aria-label": hint, size: 34, required: true });
  return h("form.row", { onsubmit }, input, h("button.primary", {}, "Explain"));
}
