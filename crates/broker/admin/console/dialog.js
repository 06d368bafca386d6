// Every change goes through a dialog, which names what it is about to change.

import { h, render } from "./dom.js";
import { parseObject } from "./json.js";
import { refresh, route, session } from "./state.js";
import { button, row } from "./widgets.js";

const TOAST_MS = 6000;

export function toast(text, tone) {
  const holder = document.createElement("div");
  render(holder, h("p", { class: tone }, text));
  document.getElementById("toasts").append(holder);
  setTimeout(() => holder.remove(), TOAST_MS);
}

/** For a button whose work can fail with no dialog to say so */
export const reporting = (work) => () => work().catch((error) => toast(error.message, "bad"));

/**
 * Opens a form. `run` gets its values by name, and returns what to tell the user, or throws.
 *
 * A field is `{ name, label, type, value, options, hint, required, isShort, when(values) }`. Its type is
 * an input's, or else `textarea` or `json`; with `options` of `[value, label]` it is a menu.
 *
 * `review` gets the same values before `run` does. If it returns a view, the user must see that and
 * submit again. `adjust(name, values)` returns what else changes when the user changes one field.
 */
export function ask({ title, text, fields = [], verb, isDangerous, review, adjust, run }) {
  const given = fields.filter(Boolean);
  const values = Object.fromEntries(given.map((it) => [it.name, it.value ?? it.options?.[0]?.[0] ?? ""]));
  const shown = () => given.filter((field) => field.when?.(values) ?? true);
  let [failure, isRunning, reviewed] = [null, false, null];

  function oninput({ target }) {
    values[target.name] = target.type === "checkbox" ? target.checked : target.value;
    Object.assign(values, adjust?.(target.name, values));
    reviewed = null;
    draw();
  }

  async function onsubmit(event) {
    event.preventDefault();
    [failure, isRunning] = [null, true];
    draw();
    try {
      const parsed = Object.fromEntries(shown().map((it) => [it.name, parse(it, values[it.name])]));
      reviewed = !reviewed && (await review?.(parsed));
      if (!reviewed) {
        const outcome = await run(parsed);
        dialog.close();
        if (outcome) toast(outcome);
      }
    } catch (error) {
      failure = error.message;
    }
    isRunning = false;
    draw();
    dialog.scrollTop = dialog.scrollHeight;
    refresh();
  }

  function draw() {
    const controls = given.map((field) => shown().includes(field) && labelled(field, values[field.name]));
    const submit = h(
      "button",
      { class: isDangerous ? "primary danger" : "primary", disabled: isRunning, onclick: ignoreSecondClick },
      reviewed ? `Yes, ${verb.toLowerCase()}` : verb,
    );
    const fieldset = h("fieldset", { disabled: isRunning }, controls);
    const preview = reviewed && h("section.review", { "aria-label": "Preview" }, reviewed);
    const alert = failure && h("p.banner", { role: "alert" }, failure);
    const buttons = row(
      button("Cancel", () => dialog.close()),
      submit,
    );
    const parts = [h("h2", {}, title), text && h("p", {}, text), fieldset, preview, alert, buttons];
    render(dialog, h("form", { oninput, onsubmit }, parts));
  }

  const dialog = newDialog();
  draw();
  dialog.showModal();
}

/** A preview comes so quickly that the second half of a double click would confirm it unread */
function ignoreSecondClick(event) {
  if (event.detail > 1) event.preventDefault();
}

/** Shows an outcome that is too long for a toast */
export function tell(title, ...body) {
  const dialog = newDialog();
  const close = button("Close", () => dialog.close(), "primary");
  render(dialog, h("form", {}, h("h2", {}, title), body, row(close)));
  dialog.showModal();
}

function newDialog() {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.onclose = () => dialog.remove();
  return dialog;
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
    { class: field.type === "checkbox" ? "checkbox" : field.isShort && "short" },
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
  if (type === "textarea" || type === "json") return h("textarea", { ...common, value, rows: type === "json" ? 3 : 5 });
  return h("input", { ...common, type, value });
}

function parse({ name, label, type }, value) {
  if (type === "checkbox") return Boolean(value);
  if (type === "number") return value === "" ? null : Number(value);
  if (type === "file") return document.querySelector("dialog[open] form").elements[name].files[0];
  return type === "json" ? parseObject(value.trim() || "{}", label) : value;
}
