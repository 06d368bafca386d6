// Peeking at a queue's messages.

import { get, path } from "../api.js";
import { toast } from "../dialog.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { refresh } from "../state.js";
import { badge, button, card, chips, empty, muted, row } from "../widgets.js";

const PEEK_COUNT = 5;
const LINE_LENGTH_MAX = 120;
const BODY_BYTES_SHOWN_MAX = 50_000;

/** Changes whenever a message has entered the queue or left it */
const stateOf = ({ messages_ready, message_stats: stats }) =>
  [messages_ready, stats?.publish ?? 0, stats?.deliver_get ?? 0].join();

export function peekCard(queue, memory) {
  const address = path`queues/${queue.vhost}/${queue.name}`;
  async function peek(offset) {
    try {
      const wanted = { count: PEEK_COUNT, offset, truncate: BODY_BYTES_SHOWN_MAX };
      // The state comes first, so that a change between the two makes the peek look old and not new.
      const state = stateOf(await get(address));
      memory.peek = { offset, state, at: Date.now(), messages: await get(`${address}/peek`, wanted) };
      refresh();
    } catch (error) {
      toast(error.message, "bad");
    }
  }
  const { offset, state, at, messages } = memory.peek ?? {};
  const tools = [
    muted(messages ? `As they were at ${format.clock(at)}` : "A peek delivers nothing, and keeps the order."),
    messages && state !== stateOf(queue) && badge("The queue has changed since", "warn"),
    offset > 0 && button("Earlier", () => peek(Math.max(offset - PEEK_COUNT, 0)), "small"),
    messages?.at(-1)?.message_count > 0 && button("Later", () => peek(offset + messages.length), "small"),
    button("Peek", () => peek(0), "small primary"),
  ];
  const shown = messages?.map((it, index) => message(it, offset + index + 1));
  return card("Messages", tools, shown?.length === 0 ? empty("No message is ready.") : shown);
}

function message(it, position) {
  const { headers, ...properties } = it.properties;
  const death = headers?.["x-death"]?.[0];
  const isText = it.payload_encoding === "string";
  const all = [chips(properties), chips(headers)].filter(Boolean);
  return h(
    "article.message",
    {},
    row(
      h("b", {}, `#${format.count(position)}`),
      chips({ exchange: it.exchange || "(default)", key: it.routing_key }),
      muted(format.bytes(it.payload_bytes)),
      death?.reason && badge(`${format.value(death.reason)} in ${format.value(death.queue)}`, "bad"),
      it.redelivered && badge("redelivered", "warn"),
      !isText && badge("as base64"),
      it.payload_bytes > BODY_BYTES_SHOWN_MAX && badge("cut short"),
    ),
    h("pre", {}, isText && it.payload.length > LINE_LENGTH_MAX ? format.indented(it.payload) : it.payload),
    all.length > 0 && h("details", {}, h("summary", {}, "Properties and headers"), all),
  );
}
