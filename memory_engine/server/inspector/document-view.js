// One document: its attributes and its stored passages.

import { deleteResource } from "./api.js";
import { createDeleteButton } from "./delete-dialog.js";
import { createElement, createExternalLink } from "./dom.js";
import { formatCount, formatDate, joinLabels } from "./format.js";
import { findDocuments, listDocuments } from "./knowledge-bases.js";
import { renderPagedList } from "./list.js";
import { buildHref, navigateTo } from "./route.js";
import { renderNotice } from "./status.js";

export async function renderDocumentView(state) {
  const { document: id, scope } = state.route;
  const matches = await findDocuments(state, id, scope);
  if (matches.length === 0)
    return renderNotice(`The document “${id}” does not exist. It may have been deleted.`);
  return Promise.all(matches.map((match) => renderDocument(state, match)));
}

async function renderDocument({ route, user }, { knowledgeBase, blocks }) {
  const { document: id } = route;
  const { scope, owner, isWritable } = knowledgeBase;
  const { title, source, metadata, notes, at } = (await listDocuments(knowledgeBase)).find(
    (item) => item.id === id,
  );
  const passageCount = formatCount(blocks.length, "passage");
  const targetIndex = Number.parseInt(route.turn) - 1;
  const deleteButton = createDeleteButton({
    noun: "document",
    buttonText: "Delete document",
    preview: id,
    consequences: `This deletes its ${passageCount} for ${owner ?? "every user"}. The original file is not changed.`,
    deleteItem: () => deleteResource("documents", { user: owner, id }),
    onDeleted: () => navigateTo(buildHref({ user, view: "documents" })),
  });

  const renderPassage = ({ text, headings, page }, index) =>
    createElement(
      index === targetIndex ? "article.card.passage.target" : "article.card.passage",
      createElement("small", joinLabels(index + 1, headings.join(" › "), page && `page ${page}`)),
      createElement("p.text", text),
    );

  return createElement(
    "section.stack",
    createElement(
      "header",
      createElement("h2", title || id),
      createElement("span.tag", scope),
      isWritable && deleteButton,
      createElement("p.muted", joinLabels(title && id, passageCount, formatDate(at))),
      createElement("p.muted", createExternalLink(source, source) ?? (source !== id && source)),
      Object.keys(metadata).length > 0 &&
        createElement("p.muted", createElement("code", JSON.stringify(metadata))),
    ),
    notes.map((note) => renderNotice(note)),
    renderPagedList(blocks, renderPassage, targetIndex > 0 ? targetIndex : 0),
  );
}
