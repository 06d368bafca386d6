// The management API, with the session's cookie.

import { parse } from "./json.js";

/** A read that takes longer is taken to be lost with its connection, and is tried again */
const READ_TIMEOUT_MS = 60_000;

export class ApiError extends Error {
  constructor(status, { error, reason }) {
    super(reason);
    this.status = status;
    // RabbitMQ's API tells a missing login from a missing right by its spelling alone.
    this.needsLogin = error === "not_authorized";
  }
}

/** A tag for paths, which escapes each name: path`queues/${vhost}/${name}` */
export function path(strings, ...names) {
  // A browser would resolve these, and so reach another object.
  const dots = names.find((name) => name === "." || name === "..");
  if (dots) throw new Error(`A browser cannot address the name "${dots}".`);
  return String.raw(strings, ...names.map(encodeURIComponent));
}

/** A list's path, narrowed to `vhost` if there is one */
export const within = (list, vhost) => (vhost ? `${list}/${path`${vhost}`}` : list);

/** A query string, less the parameters that are empty */
export function query(parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function request(method, url, body) {
  const headers = { "x-requested-with": "arneb-console", "content-type": "application/json" };
  const signal = method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null;
  const response = await fetch(`api/${url}`, { method, headers, body, signal }).catch(() => {
    throw new Error("The broker does not answer.");
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({ reason: `HTTP ${response.status}` }));
  throw new ApiError(response.status, failure);
}

export async function call(method, url, body) {
  const text = await (await request(method, url, JSON.stringify(body))).text();
  return text ? parse(text) : null;
}

export const get = (url, parameters) => call("GET", url + query(parameters));
export const put = (url, body) => call("PUT", url, body);
export const post = (url, body) => call("POST", url, body);
export const remove = (url) => call("DELETE", url);

/** A PUT that must not replace anything */
export async function create(url, body) {
  const existing = await get(url).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (existing) throw new Error("That name is taken.");
  await put(url, body);
}

const PAGE_SIZE = 50;

/** The page of a list that the address asks for, or the first if that one has gone. `more` is sent too */
export async function getPage(url, { page = 1, search, sort, descending }, more = {}) {
  const asked = { page_size: PAGE_SIZE, name: search, sort, sort_reverse: descending, ...more };
  return get(url, { ...asked, page }).catch((error) => {
    if (error.message !== "page_out_of_range") throw error;
    return get(url, { ...asked, page: 1 });
  });
}
