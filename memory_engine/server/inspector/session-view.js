// One session: its header, summary and facts, above its messages.

import { getJson, postJson } from "./api.js";
import { createDeleteButton } from "./delete-dialog.js";
import { createElement, createLazyDetails, setChildren } from "./dom.js";
import { formatCount, formatNumber, formatSessionName, joinLabels } from "./format.js";
import { renderPagedList } from "./list.js";
import { MessageList } from "./message-list.js";
import { buildHref, navigateTo } from "./route.js";
import { loadContent, renderNotice } from "./status.js";

const POLL_INTERVAL_MS = 2000;
const MAX_EXPANDED_FACTS = 20;
const LABEL_BY_SECTION = { goal: "Goal", entities: "Noted", confirmed: "Confirmed", open: "Open" };

export async function renderSessionView({ route, user, sessions }) {
  const info = sessions.find(({ id }) => id === route.session);
  if (!info) return renderNotice(`The session “${route.session}” does not exist. It may have been deleted.`);
  const session = info.id;
  const header = createElement("div", renderHeader(user, info));
  const overview = createElement("div.stack");
  const messageList = new MessageList(user, session, loadOverview);
  let pollTimer;

  /** Load the details without blocking the messages: extracting the facts of a long session takes seconds. */
  function loadOverview() {
    clearTimeout(pollTimer);
    // The element keeps its height while it loads, so the messages below it do not move.
    overview.style.minHeight = `${overview.offsetHeight}px`;
    loadContent(overview, async (isCurrent) => {
      const details = await getJson("session", { user, session });
      if (!isCurrent()) return null;
      overview.style.minHeight = "";
      showDetails(details);
      return [renderSummary(details.summary), renderFacts(details.facts)];
    });
  }

  function showDetails(details) {
    if (!overview.isConnected) return;
    setChildren(header, renderHeader(user, details.info, details.chunks.length));
    messageList.setChunks(details.chunks, details.indexing);
    clearTimeout(pollTimer);
    if (details.indexing) pollTimer = setTimeout(pollChunks, POLL_INTERVAL_MS);
  }

  function pollChunks() {
    if (overview.isConnected) getJson("session", { user, session }).then(showDetails, loadOverview);
  }

  await messageList.loadInitialPage(route.turn);
  loadOverview();
  return [header, overview, messageList.element];
}

function renderHeader(user, info, chunkCount) {
  const { id: session, title, tags, messages, tokens } = info;
  const messageCount = formatCount(messages, "message");
  const deleteButton = createDeleteButton({
    noun: "session",
    buttonText: "Delete session",
    preview: formatSessionName(info),
    consequences: `This deletes its ${messageCount} and its archive, summary, facts and profile entries.`,
    deleteItem: () => postJson("forget", { what: "session", user, session }),
    onDeleted: () => navigateTo(buildHref({ user })),
  });
  const chunks = chunkCount > 0 && formatCount(chunkCount, "chunk");
  return createElement(
    "header",
    createElement("h2", formatSessionName(info)),
    tags.map((tag) => createElement("span.tag", tag)),
    deleteButton,
    createElement(
      "p.muted",
      `${joinLabels(title && session, messageCount, chunks, formatCount(tokens, "token"))} · `,
      createElement("a.link", { href: buildHref({ user, session, turn: "last" }) }, "Go to the last message"),
    ),
  );
}

function renderSummary({ lines, through }) {
  const rows = Object.entries(LABEL_BY_SECTION).map(([section, label]) => {
    const items = lines
      .filter((line) => line.section === section)
      .map(({ text }) => createElement("div", text));
    return items.length > 0 && [createElement("dt", label), createElement("dd", items)];
  });
  const heading = createElement("summary", "Summary", createElement("span.muted", `through turn ${through}`));
  return (
    lines.length > 0 &&
    createElement("details.card.summary", { open: true }, heading, createElement("dl", rows))
  );
}

function renderFacts(facts) {
  const renderFact = ({ current, turn, words, subject, kind, value }) =>
    createElement(
      "span.chip",
      { title: `Turn ${turn}: ${words}` },
      createElement("span.muted", subject || kind),
      current ? value : createElement("s", value),
    );
  const heading = ["Facts", createElement("span.muted", formatNumber(facts.length))];
  const renderContent = (container) => setChildren(container, renderPagedList(facts, renderFact));
  const open = facts.length <= MAX_EXPANDED_FACTS;
  return facts.length > 0 && createLazyDetails("details.card.facts", heading, renderContent, { open });
}
