// The entry point: it renders the view of the current route, and keeps the other panels consistent with it.

import { apiEvents, getAllPages } from "./api.js";
import { renderDocumentView } from "./document-view.js";
import { renderDocumentListView } from "./document-list-view.js";
import { createElement, setChildren } from "./dom.js";
import { formatSessionName } from "./format.js";
import { renderProfileView } from "./profile-view.js";
import { highlightPromptMessages } from "./prompt-highlight.js";
import { rebuildPrompts, resetPromptPanel, updatePromptPanel } from "./prompt-panel.js";
import { buildHref, getViewName, navigateTo, parseRoute } from "./route.js";
import { renderSearchView } from "./search-view.js";
import { renderSessionView } from "./session-view.js";
import { updateSidebar } from "./sidebar.js";
import { initializeSignIn, signOut } from "./sign-in.js";
import { loadContent, renderNotice } from "./status.js";
import { toggleTheme } from "./theme.js";

const RENDERER_BY_VIEW = {
  profile: renderProfileView,
  session: renderSessionView,
  search: renderSearchView,
  documents: renderDocumentListView,
  document: renderDocumentView,
};

const appElement = document.querySelector("#app");
const viewElement = document.querySelector("#view");
const searchForm = document.querySelector("#search-form");
let permissions;
let selectedUser;

/**
 * Load the state that every view receives: `route`, `permissions`, `users`, and the `sessions` of `user`,
 * newest first. `user` is undefined if the tenant has no users, or if `isUserMissing`.
 */
async function loadAppState(route) {
  const users = await getAllPages("users");
  const isUserMissing = route.user !== undefined && !users.includes(route.user);
  const user = isUserMissing ? undefined : (route.user ?? users[0]);
  const sessions = user ? await getAllPages("sessions", { user }) : [];
  sessions.sort((left, right) => new Date(right.end) - new Date(left.end));
  const nameById = new Map(sessions.map((info) => [info.id, formatSessionName(info)]));
  const getSessionName = (id) => nameById.get(id) ?? id;
  return { route, permissions, users, user, isUserMissing, sessions, getSessionName };
}

function updatePanels(state) {
  selectedUser = state.user;
  updateSidebar(state, state.route.session);
  updatePromptPanel(state);
  const viewName = getViewName(state.route);
  const renderTab = (label, route, isCurrent) =>
    createElement("a", { href: buildHref(route), ariaCurrent: isCurrent ? "page" : null }, label);
  setChildren(
    document.querySelector("#tabs"),
    renderTab("Profile", { user: state.user }, viewName === "profile"),
    renderTab("Documents", { user: state.user, view: "documents" }, viewName.startsWith("document")),
  );
}

function renderRoute() {
  const route = parseRoute();
  if (route.user !== undefined && route.user !== selectedUser) resetPromptPanel();
  searchForm.query.value = route.query ?? "";

  async function renderView(isCurrent) {
    const state = await loadAppState(route);
    if (!isCurrent()) return null;
    updatePanels(state);
    if (state.isUserMissing) {
      return renderNotice(`The user “${route.user}” does not exist. It may have been deleted.`);
    }
    return RENDERER_BY_VIEW[getViewName(route)](state);
  }

  function revealTarget() {
    viewElement.scrollTop = 0;
    viewElement.querySelector(".target")?.scrollIntoView({ block: "center" });
    highlightPromptMessages();
  }

  loadContent(viewElement, renderView, { onRendered: revealTarget });
}

/** Update everything but the view, which updates itself in order to keep its scroll position. */
async function handleDataChange() {
  const { hash } = location;
  rebuildPrompts();
  // After a failure the lists stay as they are. The next navigation loads them and reports the error.
  const state = await loadAppState(parseRoute()).catch(() => null);
  if (state && hash === location.hash) updatePanels(state);
}

searchForm.onsubmit = (event) => {
  event.preventDefault();
  navigateTo(buildHref({ user: selectedUser, query: searchForm.query.value }));
};
appElement.addEventListener("click", ({ target }) => {
  // A link to the current route causes no hashchange event.
  if (target.closest("a")?.getAttribute("href") === location.hash) renderRoute();
});
document.querySelector("#sign-out").onclick = signOut;
document.querySelector("#theme-toggle").onclick = toggleTheme;
apiEvents.addEventListener("change", handleDataChange);
addEventListener("hashchange", () => appElement.hidden || renderRoute());

initializeSignIn((keyPermissions) => {
  permissions = keyPermissions;
  const readOnlyTag = permissions.read_only && createElement("span.tag", "read only");
  setChildren(document.querySelector("#tenant"), permissions.tenant, readOnlyTag);
  appElement.classList.toggle("read-only", permissions.read_only);
  // The panels may still display the data of a revoked key.
  updateSidebar({ users: [], sessions: [] });
  resetPromptPanel({ clearQuestion: true });
  renderRoute();
});
