// The lists of users and sessions.

import { createElement, setChildren } from "./dom.js";
import { formatCount, formatDate, formatSessionName, joinLabels } from "./format.js";
import { renderFilterable, renderPagedList } from "./list.js";
import { buildHref } from "./route.js";

const usersElement = document.querySelector("#users");
const sessionsElement = document.querySelector("#sessions");
const renderedDataByElement = new WeakMap();
let currentHrefs = [];

/** Display `users` and the `sessions` of `user`, and mark the links to `user` and `session` as current. */
export function updateSidebar({ users, user, sessions }, session) {
  currentHrefs = [buildHref({ user }), buildHref({ user, session })];
  updateList(
    usersElement,
    "Filter users",
    users.map((id) => ({ id, name: id, href: buildHref({ user: id }) })),
  );
  updateList(
    sessionsElement,
    "Filter sessions",
    sessions.map((info) => ({
      id: info.id,
      name: formatSessionName(info),
      href: buildHref({ user, session: info.id }),
      caption: joinLabels(formatCount(info.messages, "message"), info.end && formatDate(info.end)),
    })),
  );
  for (const link of document.querySelectorAll("#sidebar a")) updateCurrentState(link);
}

/** Render `items` only if they have changed, which preserves the list's filter and scroll position. */
function updateList(element, filterLabel, items) {
  const data = JSON.stringify(items);
  if (renderedDataByElement.get(element) === data) return;
  renderedDataByElement.set(element, data);
  const getText = ({ id, name }) => `${id} ${name}`;
  setChildren(
    element,
    items.length === 0
      ? createElement("p.muted", "None")
      : renderFilterable(items, filterLabel, getText, (matches) => renderPagedList(matches, renderLink)),
  );
}

function renderLink({ name, href, caption }) {
  const content = [createElement("span", name), caption && createElement("small", caption)];
  return updateCurrentState(createElement("a", { href, title: name }, content));
}

function updateCurrentState(link) {
  link.ariaCurrent = currentHrefs.includes(link.getAttribute("href")) ? "true" : null;
  return link;
}
