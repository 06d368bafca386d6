// Who is logged in, and where they are. The address holds all that a link should keep.

import { query } from "./api.js";

/** `queueTypes` has the default of each vhost */
export const session = { user: null, vhosts: [], queueTypes: new Map() };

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

/** The parameters that each page had when it was last open */
const lastParams = new Map();

export function rememberRoute() {
  const { page, params } = route();
  lastParams.set(page, params);
}

/** Goes to a list as the user left it, unless that was narrowed to another vhost than `vhost` */
export function goBack(list, vhost) {
  const params = lastParams.get(list);
  go(list, params && (params.vhost ?? vhost) === vhost ? params : { vhost });
}

/** Changes some parameters of the address, and loads the page again */
export function setParams(changes) {
  const { page, params } = route();
  history.replaceState(null, "", href(page, { ...params, ...changes }));
  refresh();
}

/** Draws the page again from the data that it has */
export const redraw = () => dispatchEvent(new Event("arneb:draw"));

/** Loads the page again, after a change */
export const refresh = () => dispatchEvent(new Event("arneb:load"));
