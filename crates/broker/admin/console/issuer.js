// Signing in at an OAuth 2 issuer, which sends the browser back here with a code.

import { post } from "./api.js";

const TICKET = "arneb-sign-in";
/** RabbitMQ's address, which the issuer may know already */
const redirect_uri = new URL("js/oidc-oauth/login-callback.html", location.href).href;

export async function leaveForIssuer() {
  const { url, state, verifier } = await post("oauth2-ticket", { redirect_uri });
  sessionStorage.setItem(TICKET, JSON.stringify({ state, verifier, hash: location.hash }));
  location.assign(url);
}

/** Does nothing unless the address has the issuer's answer */
export async function returnFromIssuer() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const { state, verifier, hash = "" } = JSON.parse(sessionStorage.getItem(TICKET) ?? "{}");
  sessionStorage.removeItem(TICKET);
  history.replaceState(null, "", location.pathname + hash);
  // Otherwise a link could sign its reader in as whoever made it.
  if (answer.get("state") !== state) throw new Error("That sign-in did not begin in this tab.");
  if (!answer.has("code")) throw new Error(`The issuer refuses: ${answer.get("error")}`);
  await post("oauth2-code", { code: answer.get("code"), verifier, redirect_uri });
}
