// The arguments in the forms that declare a queue or an exchange. The broker says what is allowed.

import { get, post } from "../api.js";
import { options } from "../dialog.js";
import { bullets } from "../widgets.js";

const UNSET = ["", "not set"];

/** A field for each argument of a queue. `typeOf(values)` gives the type that the user has chosen */
export async function argumentFields(typeOf) {
  const byType = await get("arguments");
  const guides = new Map(Object.values(byType).flatMap((all) => all.map((it) => [it.name, it])));
  return Array.from(guides.values(), ({ name, purpose, kind, choices }) => {
    const words = kind === "boolean" ? ["true", "false"] : choices;
    return {
      name,
      label: name,
      hint: purpose,
      isShort: true,
      type: kind === "integer" ? "number" : "text",
      options: words.length ? [UNSET, ...options(...words)] : null,
      toArgument: (value) => (kind === "boolean" ? value === "true" : value),
      when: (values) => byType[typeOf(values)].some((it) => it.name === name),
    };
  });
}

/** The arguments that were typed as JSON, with those of `fields` that are set */
export function gather(fields, values) {
  const set = fields.filter(({ name }) => values[name] != null && values[name] !== "");
  const twice = set.find(({ name }) => name in values.arguments);
  if (twice) throw new Error(`${twice.name} is given both in its field and under Arguments.`);
  return { ...values.arguments, ...Object.fromEntries(set.map((it) => [it.name, it.toArgument(values[it.name])])) };
}

/** For a dialog's `review`: throws what is wrong, and returns what would be ignored */
export async function reviewArguments(type, table) {
  const { faults, warnings } = await post("arguments", { type, arguments: table });
  if (faults.length) throw new Error([...faults, ...warnings].join("\n"));
  return warnings.length > 0 && bullets(warnings);
}
