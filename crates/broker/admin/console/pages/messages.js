// Peeking and publishing.

import { get, path, post } from "../api.js";
import { ask, toast } from "../dialog.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { redraw } from "../state.js";
import { badge, button, card, chips, empty, muted, row } from "../widgets.js";

const PEEK_COUNT = 5;
const LINE_LENGTH_MAX = 120;
const BODY_BYTES_SHOWN_MAX = 50_000;

export function peekCard({ vhost, name }, memory) {
  async function peek(offset) {
    try {
      const wanted = { count: PEEK_COUNT, offset, truncate: BODY_BYTES_SHOWN_MAX };
      memory.peek = { offset, messages: await get(path`queues/${vhost}/${name}/peek`, wanted) };
      redraw();
    } catch (error) {
      toast(error.message, "bad");
    }
  }
  const { offset, messages } = memory.peek ?? {};
  const tools = [
    !messages && muted("A peek delivers nothing, and keeps the order."),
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

/** With `queue`, the message goes to that queue alone */
export function publish(vhost, exchange, queue) {
  ask({
    title: `Publish to ${queue ?? exchange}`,
    verb: "Publish",
    fields: [
      !queue && { name: "key", label: "Routing key" },
      { name: "payload", label: "Body", type: "textarea" },
      { name: "content_type", label: "Content type", placeholder: "application/json" },
      { name: "headers", label: "Headers", type: "json", placeholder: '{"x-delay": 5000}' },
      { name: "isPersistent", label: "Persistent", type: "checkbox", value: true },
    ],
    async run({ key, payload, content_type, headers, isPersistent }) {
      const properties = { headers, content_type: content_type || null, delivery_mode: isPersistent ? 2 : 1 };
      const letter = { routing_key: queue ?? key, payload, properties };
      const { routed } = await post(path`exchanges/${vhost}/${exchange}/publish`, letter);
      if (!routed) throw new Error("No queue got the message, so it was dropped.");
      return "Published.";
    },
  });
}
