// The route, which is stored in the URL fragment so that every view has a link.

import { buildQueryString } from "./api.js";

/**
 * Return the current route. Its fields are `user`, and those of one view: `session` and `turn`; `query`;
 * `view=documents`; or `document`, `scope` and `turn`. Without these, the view is the profile.
 */
export function parseRoute() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export const buildHref = (route) => `#${buildQueryString(route)}`;

export function getViewName({ session, document, query, view }) {
  if (session) return "session";
  if (document) return "document";
  if (query) return "search";
  return view === "documents" ? "documents" : "profile";
}

/** Go to `href`, or render it again if it is already the current route. */
export function navigateTo(href) {
  if (href === (location.hash || "#")) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = href;
}
