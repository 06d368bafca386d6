import { path, post, remove } from "../api.js";
import { ask, confirm, options } from "../dialog.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { actions, badge, button, card, chips, exchangeLink, link, pager, row, table } from "../widgets.js";

const between = ({ vhost, source, destination_type, destination }) =>
  path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}`;

/** A page of bindings. `ends` has the vhost, and the source or the destination that they share */
export function bindingsCard(title, list, ends) {
  const to = (it) =>
    it.destination_type === "queue"
      ? link("queue", { vhost: it.vhost, name: it.destination })
      : row(exchangeLink(it.vhost, it.destination), badge("exchange"));
  const tools = [pager(list), ends.source !== "" && button("Bind", () => bind(ends), "small")];
  return card(
    title,
    tools,
    table(
      list.items,
      [
        "source" in ends
          ? { label: "To", cell: to }
          : { label: "From", cell: (it) => exchangeLink(it.vhost, it.source) },
        {
          label: "Routing key",
          cell: (it) => row(it.routing_key && h("code.chip", {}, format.exact(it.routing_key)), chips(it.arguments)),
        },
        actions((it) => it.source && button("Unbind", () => unbind(it), "small")),
      ],
      "Nothing is bound.",
    ),
  );
}

function bind(ends) {
  ask({
    title: `Bind ${ends.source ?? ends.destination}`,
    verb: "Bind",
    fields: [
      !ends.source && { name: "source", label: "From exchange", required: true },
      ends.source && { name: "destination_type", label: "To", options: options("queue", "exchange") },
      ends.source && { name: "destination", label: "Name", required: true },
      { name: "routing_key", label: "Routing key" },
      { name: "arguments", label: "Arguments", type: "json", placeholder: '{"x-match": "any"}' },
    ],
    async run(values) {
      await post(between({ ...ends, ...values }), values);
      return "Bound.";
    },
  });
}

function unbind(it) {
  confirm(
    "Unbind",
    `${it.destination} from ${it.source}`,
    `The routing key is "${format.exact(it.routing_key)}".`,
    async () => {
      // The hash of the arguments follows a tilde. With one, even a key of dots is safe in a path.
      const key = it.properties_key.includes("~") ? it.properties_key : `${it.properties_key}~`;
      await remove(`${between(it)}/${path`${key}`}`);
      return "Unbound.";
    },
  );
}
