// The parts that pages are made of.

import { h } from "./dom.js";
import * as format from "./format.js";
import { href, route, setParams } from "./state.js";

/** A 24 by 24 line drawing */
export const icon = (d) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d }));

/** `kind` is primary, danger or small, or several of them */
export const button = (label, onclick, kind) => h("button", { type: "button", class: kind, onclick }, label);

/** `tone` is good, warn, bad or accent */
export const badge = (label, tone) => h("span.badge", { class: tone }, label);

export const muted = (...text) => h("span.muted", {}, text);
export const empty = (...text) => h("p.empty", {}, text);
export const row = (...children) => h("div.row", {}, children);
export const bullets = (items) =>
  h(
    "ul",
    {},
    items.map((it) => h("li", {}, it)),
  );
export const columns = (...cards) => h("div.columns", {}, cards);

/** A link to a queue, an exchange or a connection */
export const link = (page, { vhost, name }, label = name) =>
  h("a.name", { href: href(page, { vhost, name }) }, format.exact(label));

export const exchangeLink = (vhost, name) =>
  link("exchange", { vhost, name: name || "amq.default" }, name || "(default)");

export function heading(title, about, ...actions) {
  const text = h("div", {}, h("h1", {}, format.exact(title)), about && h("div.about", {}, about));
  return h("header.heading", {}, text, row(actions));
}

export function card(title, tools, ...body) {
  const head = title && h("header", {}, h("h2", {}, title), row(tools));
  return h("section.card", { "aria-label": title }, head, body);
}

/** Large figures, each `[label, value, note]` */
export function tiles(...figures) {
  const tile = ([label, value, note]) =>
    h(
      "div",
      { role: "group", "aria-label": label },
      h("span", {}, label),
      h("strong", {}, value),
      h("small", {}, note),
    );
  return h("section.card.tiles", {}, figures.map(tile));
}

/** `[label, value]` pairs, less those that have no value */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== false);
  return h(
    "dl",
    {},
    given.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );
}

/** The entries of a field table, or null if it has none */
export function chips(table) {
  const chip = ([key, value]) => h("code.chip", {}, muted(format.exact(key), ": "), format.value(value));
  const entries = Object.entries(table ?? {});
  return entries.length ? row(entries.map(chip)) : null;
}

/** A bar that is `share` full, from 0 to 1 */
export const bar = (share, tone) =>
  h("div.bar", { class: tone }, h("i", { style: `width: ${100 * Math.min(share, 1)}%` }));

export function meter(label, text, share) {
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : null;
  return h("div.meter", {}, h("span", {}, label), muted(text), bar(share, tone));
}

/** Buttons that choose the value of one parameter of the address */
export function choice(name, current, options) {
  const option = ([value, label]) =>
    h("button", { "aria-pressed": String(value === current), onclick: () => setParams({ [name]: value }) }, label);
  return h("div.choice", {}, options.map(option));
}

/** A column for `table`, of numbers that fade at zero */
export function numbers(label, read, show = format.count, sort = null) {
  return { label, sort, isNumber: true, cell: (it) => (read(it) ? show(read(it)) : muted(show(0))) };
}

/** Each column is `{ label, cell(item), sort, isNumber }`; `sort` names a field of the API */
export function table(items, allColumns, whenEmpty) {
  if (!items.length) return empty(whenEmpty);
  const shown = allColumns.filter(Boolean);
  const cell = (item) => (it) => h("td", { class: it.isNumber && "number" }, it.cell(item));
  const body = h(
    "tbody",
    {},
    items.map((item) => h("tr", {}, shown.map(cell(item)))),
  );
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, shown.map(columnHead))), body));
}

function columnHead({ label, sort, isNumber }) {
  const { params } = route();
  const order = sort && params.sort === sort && (params.descending ? "descending" : "ascending");
  const isNextDescending = order ? order === "ascending" : isNumber;
  const onclick = () => setParams({ sort, descending: isNextDescending ? "true" : null, page: null });
  return h("th", { class: isNumber && "number", "aria-sort": order }, sort ? button(label, onclick) : label);
}

/** The last column of a table, with buttons for each row */
export const actions = (buttons) => ({ label: "", isNumber: true, cell: (it) => row(buttons(it)) });

export function searchBox(placeholder) {
  const oninput = (event) => setParams({ search: event.target.value, page: null });
  const value = route().params.search ?? "";
  return h("input", { type: "search", placeholder, "aria-label": placeholder, value, oninput });
}

export function pager({ page, page_count }) {
  const turn = (label, to) =>
    h("button.small", { disabled: to < 1 || to > page_count, onclick: () => setParams({ page: to }) }, label);
  return page_count > 1 && [muted(`Page ${page} of ${page_count}`), turn("Previous", page - 1), turn("Next", page + 1)];
}

/** What `getPage` returned, with a search box and a pager */
export function pagedTable(noun, list, allColumns, whenEmpty = `There are no ${noun}s.`) {
  const { items, filtered_count, total_count } = list;
  const found = filtered_count < total_count && `${format.count(filtered_count)} of `;
  const tools = h(
    "header",
    {},
    row(searchBox(`Search ${noun}s`), muted(found, format.plural(total_count, noun))),
    row(pager(list)),
  );
  return card(null, null, tools, table(items, allColumns, total_count ? "Nothing matches." : whenEmpty));
}
