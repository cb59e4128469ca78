// A user's profile entries and stated facts.

import { deleteResource, getAllPages, getMessages, postJson } from "./api.js";
import { createDeleteButton } from "./delete-dialog.js";
import { createElement, createLazyDetails, setChildren } from "./dom.js";
import { formatCount, formatDate, formatMessage, joinLabels } from "./format.js";
import { renderFilterable, renderPagedList } from "./list.js";
import { buildHref, navigateTo } from "./route.js";
import { loadContent, renderEmptyState, renderError, renderNotice } from "./status.js";

const HEADING_BY_KIND = {
  instruction: "Instructions",
  constraint: "Constraints",
  attribute: "Attributes",
  preference: "Preferences",
  goal: "Goals",
};

export async function renderProfileView(state) {
  const { user, sessions } = state;
  if (!user)
    return renderEmptyState("This tenant has no users yet. POST /v1/messages stores a conversation.");
  const messageCount = sessions.reduce((sum, info) => sum + info.messages, 0);
  const counts = [formatCount(sessions.length, "session"), formatCount(messageCount, "message")];
  const container = createElement("div.stack");

  async function loadEntries() {
    const [entries, facts] = await Promise.all([
      getAllPages("profile", { user, include_superseded: true }),
      getAllPages("facts", { user }),
    ]);
    const onDeleted = () =>
      loadEntries().catch((error) => setChildren(container, renderError(error.message)));
    setChildren(container, renderEntries(state, entries, onDeleted), renderFacts(user, facts, onDeleted));
  }

  await loadEntries();
  const deleteButton = createDeleteButton({
    noun: "user",
    buttonText: "Delete user",
    preview: user,
    consequences:
      `This deletes the user's ${counts.join(" with ")}, profile, facts, private documents and settings, ` +
      "and revokes the API keys that are limited to the user. Shared documents are kept.",
    deleteItem: () => postJson("forget", { what: "user", user }),
    onDeleted: () => navigateTo(buildHref({})),
  });
  const caption = createElement("p.muted", joinLabels(...counts));
  return [createElement("header", createElement("h2", user), deleteButton, caption), container];
}

function renderEntries(state, entries, onDeleted) {
  if (entries.length === 0) {
    return renderEmptyState(
      "The profile is empty. It lists what users say about themselves, such as preferences.",
    );
  }
  const entriesBySuccessorId = Map.groupBy(entries.toReversed(), (entry) => entry.superseded_by);
  const listReplaced = ({ id }) =>
    (entriesBySuccessorId.get(id) ?? []).flatMap((entry) => [entry, ...listReplaced(entry)]);
  const getText = (entry) => [entry, ...listReplaced(entry)].map(({ text }) => text).join("\n");

  function renderCard(entry) {
    const replaced = listReplaced(entry);
    return createElement(
      "article.card.entry",
      renderEntry(state, entry, replaced.length > 0, onDeleted),
      replaced.map((earlier) => renderEntry(state, earlier, listReplaced(earlier).length > 0, onDeleted)),
    );
  }

  const renderGroups = (matches) =>
    Object.entries(HEADING_BY_KIND).map(([kind, heading]) => {
      const group = matches.filter((entry) => entry.kind === kind);
      return group.length > 0 && renderGroup(heading, group, renderCard);
    });
  return renderFilterable(entriesBySuccessorId.get(null) ?? [], "Filter the profile", getText, renderGroups);
}

function renderGroup(heading, items, renderItem) {
  const title = createElement("h3", heading, createElement("span.muted", items.length));
  return createElement("section.group", title, renderPagedList(items, renderItem));
}

function renderEntry({ user, getSessionName }, entry, hasReplacedEntries, onDeleted) {
  const { id, text, session, turn, speaker, at } = entry;
  const isReplaced = entry.superseded_by !== null;
  const deleteButton = createDeleteButton({
    noun: "entry",
    preview: text,
    consequences:
      "The source message is kept, and can still be recalled. Delete it too to remove the text." +
      (hasReplacedEntries ? " The entry that this one replaced may become current again." : ""),
    deleteItem: () => deleteResource("profile", { user, id }),
    onDeleted,
  });
  const source = joinLabels(speaker, getSessionName(session), formatDate(at));
  return createElement(
    isReplaced ? "div.statement.replaced" : "div.statement",
    createElement(
      "p.text",
      isReplaced ? [createElement("span.tag", "replaced"), createElement("s", text)] : text,
    ),
    deleteButton,
    createLazyDetails("details.source", `Source: ${source}`, (container) =>
      loadContent(container, () => renderSourceMessage(user, session, turn)),
    ),
  );
}

async function renderSourceMessage(user, session, turn) {
  const [message] = await getMessages(user, session, [turn, turn]);
  if (!message) return renderNotice("The source message was deleted.");
  return [
    createElement("blockquote.text", formatMessage(message)),
    createElement(
      "a.link",
      { href: buildHref({ user, session, turn }) },
      `Open turn ${turn} in the conversation`,
    ),
  ];
}

function renderFacts(user, facts, onDeleted) {
  function renderFact({ id, subject, value, at }) {
    const deleteButton = createDeleteButton({
      noun: "fact",
      preview: value,
      consequences: "It is removed from the prompts of all of the user's sessions.",
      deleteItem: () => deleteResource("facts", { user, id }),
      onDeleted,
    });
    const caption = createElement("small", joinLabels(subject, formatDate(at)));
    return createElement(
      "article.card.statement.fact",
      createElement("p.text", value),
      deleteButton,
      caption,
    );
  }

  return facts.length > 0 && renderGroup("Facts added by the application", facts, renderFact);
}
