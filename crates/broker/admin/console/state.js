// Who is logged in, and where they are. The address holds all that a link should keep.

import { query } from "./api.js";

export const session = { user: null, vhosts: [] };

/** Whether the user has this tag, or is an administrator */
export const may = (tag) => [tag, "administrator"].some((it) => session.user.tags.includes(it));

/** The page and the parameters of `#/queues?vhost=%2F` */
export function route() {
  const [page, parameters] = location.hash.slice(2).split(/\?(.*)/);
  return { page: page || "overview", params: Object.fromEntries(new URLSearchParams(parameters)) };
}

export const href = (page, params) => `#/${page}${query(params)}`;

export function go(page, params) {
  location.hash = href(page, params);
}

/** Changes some parameters of the address, and loads the page again */
export function setParams(changes) {
  const { page, params } = route();
  history.replaceState(null, "", href(page, { ...params, ...changes }));
  dispatchEvent(new Event("arneb:load"));
}

/** Draws the page again from the data that it has */
export const redraw = () => dispatchEvent(new Event("arneb:draw"));

/** Loads everything again, after a change */
export const refresh = () => dispatchEvent(new Event("arneb:refresh"));
