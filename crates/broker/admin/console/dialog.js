// Every change goes through a dialog, which names what it is about to change.

import { h, render } from "./dom.js";
import { refresh, route, session } from "./state.js";
import { button, row } from "./widgets.js";

const TOAST_MS = 6000;

export function toast(text, tone) {
  const holder = document.createElement("div");
  render(holder, h("p", { class: tone }, text));
  document.getElementById("toasts").append(holder);
  setTimeout(() => holder.remove(), TOAST_MS);
}

/**
 * Opens a form. `run` gets its values by name, and returns what to tell the user, or throws.
 *
 * A field is `{ name, label, type, value, options, hint, required, when(values) }`. Its type is an
 * input's, or else `textarea` or `json`; with `options` of `[value, label]` it is a menu.
 */
export function ask({ title, text, fields = [], verb, isDangerous, run }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const given = fields.filter(Boolean);
  const values = Object.fromEntries(given.map((it) => [it.name, it.value ?? it.options?.[0]?.[0] ?? ""]));
  const shown = () => given.filter((field) => field.when?.(values) ?? true);
  let [failure, isRunning] = [null, false];

  function oninput({ target }) {
    values[target.name] = target.type === "checkbox" ? target.checked : target.value;
    draw();
  }

  async function onsubmit(event) {
    event.preventDefault();
    [failure, isRunning] = [null, true];
    draw();
    try {
      toast(await run(Object.fromEntries(shown().map((it) => [it.name, parse(it, values[it.name])]))));
      dialog.close();
    } catch (error) {
      [failure, isRunning] = [error.message, false];
      draw();
    }
    refresh();
  }

  function draw() {
    const controls = given.map((field) => shown().includes(field) && labelled(field, values[field.name]));
    const submit = h(
      "button",
      { class: isDangerous ? "primary danger" : "primary", disabled: isRunning },
      verb,
    );
    const alert = failure && h("p.banner", { role: "alert" }, failure);
    const buttons = row(
      button("Cancel", () => dialog.close()),
      submit,
    );
    render(
      dialog,
      h(
        "form",
        { oninput, onsubmit },
        h("h2", {}, title),
        text && h("p", {}, text),
        controls,
        alert,
        buttons,
      ),
    );
  }

  dialog.onclose = () => dialog.remove();
  draw();
  dialog.showModal();
}

/** Asks before something is destroyed */
export const confirm = (verb, what, text, run) =>
  ask({ title: `${verb} ${what}?`, text, verb, isDangerous: true, run });

/** For menus whose values are their labels */
export const options = (...values) => values.map((value) => [value, value]);

export function vhostField(value = route().params.vhost) {
  return { name: "vhost", label: "Virtual host", value, options: options(...session.vhosts), required: true };
}

export function labelled(field, value) {
  return h(
    "label",
    { class: field.type === "checkbox" && "checkbox" },
    h("span", {}, field.label),
    control(field, value),
    field.hint && h("small", {}, field.hint),
  );
}

function control({ name, label, type, options, required, placeholder, autocomplete = "off" }, value) {
  const common = { name, required, placeholder, autocomplete, "aria-label": label, spellcheck: "false" };
  if (options)
    return h(
      "select",
      { ...common, value },
      options.map(([it, text]) => h("option", { value: it }, text)),
    );
  if (type === "checkbox") return h("input", { ...common, type, checked: Boolean(value) });
  if (type === "file") return h("input", { ...common, type });
  if (type === "textarea" || type === "json")
    return h("textarea", { ...common, value, rows: type === "json" ? 3 : 5 });
  return h("input", { ...common, type, value });
}

function parse({ name, label, type }, value) {
  if (type === "checkbox") return Boolean(value);
  if (type === "number") return value === "" ? null : Number(value);
  if (type === "file") return document.querySelector("dialog[open] form").elements[name].files[0];
  if (type !== "json") return value;
  try {
    return JSON.parse(value.trim() || "{}", refuseRounding);
  } catch (error) {
    throw new Error(`${label}: ${error.message}`);
  }
}

function refuseRounding(key, value) {
  if (Number.isInteger(value) && !Number.isSafeInteger(value))
    throw new Error(`"${key}" is too large for a browser`);
  return value;
}
