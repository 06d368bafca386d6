// Publishing a message by hand.

import { path, post } from "../api.js";
import { ask, tell } from "../dialog.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { bullets } from "../widgets.js";

/** How the broker begins its answer if any queue was full */
const REFUSED = "Unable to publish message";
const TOAST_NAMES_MAX = 3;

const PROPERTIES = [
  { name: "content_type", label: "Content type", placeholder: "application/json" },
  { name: "content_encoding", label: "Content encoding" },
  { name: "priority", label: "Priority", type: "number" },
  { name: "expiration", label: "Expiration", placeholder: "milliseconds" },
  { name: "message_id", label: "Message ID" },
  { name: "correlation_id", label: "Correlation ID" },
  { name: "reply_to", label: "Reply to" },
  { name: "type", label: "Message type" },
  { name: "app_id", label: "App ID" },
  { name: "timestamp", label: "Timestamp", type: "number", placeholder: "seconds since 1970" },
];

/** With `queue`, the message goes to that queue alone */
export function publish(vhost, exchange, queue) {
  ask({
    title: `Publish to ${queue ?? exchange}`,
    verb: "Publish",
    fields: [
      !queue && { name: "key", label: "Routing key" },
      { name: "payload", label: "Body", type: "textarea" },
      { name: "headers", label: "Headers", type: "json", placeholder: '{"x-delay": 5000}' },
      ...PROPERTIES.map((it) => ({ ...it, isShort: true })),
      { name: "isPersistent", label: "Persistent", type: "checkbox", value: true },
    ],
    async run({ key, payload, headers, isPersistent, ...others }) {
      const given = Object.entries(others).filter(([, value]) => value !== "");
      const properties = { ...Object.fromEntries(given), headers, delivery_mode: isPersistent ? 2 : 1 };
      const routing_key = queue ?? key;
      const probe = { routing_key, headers, payload_bytes: new Blob([payload]).size };
      const trial = await post(path`routing/${vhost}/${exchange}`, probe);
      const answer = await post(path`exchanges/${vhost}/${exchange}/publish`, {
        routing_key,
        payload,
        properties,
      }).catch((error) => (error.message.startsWith(REFUSED) ? { isRefused: true } : Promise.reject(error)));
      return report(trial, answer);
    },
  });
}

/** `trial` says where the message was about to go, and holds unless the answer contradicts it */
function report({ queues, queue_count, full_count, is_random, is_delayed }, { routed, isRefused = false }) {
  const names = (isFull) => queues.filter((it) => it.is_full === isFull).map((it) => format.exact(it.name));
  const isCertain = !is_random && isRefused === full_count > 0;
  const got = queue_count - full_count;
  if (!isRefused && !routed) throw new Error("No queue got the message, so it was dropped.");
  if (!isRefused) {
    if (is_delayed) return "Published. It will be routed once its delay is over.";
    if (!isCertain || !got) return "Published.";
    return `Published to ${got > TOAST_NAMES_MAX ? format.plural(got, "queue") : names(false).join(", ")}.`;
  }
  if (!isCertain) throw new Error("A queue that is full refused the message. Any others got it.");
  if (!got) throw new Error(`No queue got the message. These are full: ${names(true).join(", ")}.`);
  const part = (title, count, listed) => [
    h("b", {}, title),
    bullets([...listed, ...(count > listed.length ? [`and ${format.count(count - listed.length)} more`] : [])]),
  ];
  tell(
    `Published to ${format.count(got)} of ${format.plural(queue_count, "queue")}`,
    part("Got it", got, names(false)),
    part("Refused it, being full", full_count, names(true)),
  );
}
