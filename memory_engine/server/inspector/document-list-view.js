// The private and shared documents, with file upload.

import { apiEvents, postForm } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { formatCount, formatDate, formatNumber, joinLabels } from "./format.js";
import { listDocuments, listKnowledgeBases } from "./knowledge-bases.js";
import { renderFilterable, renderPagedList } from "./list.js";
import { buildHref } from "./route.js";
import { renderError, renderLoadingState, renderNotice, runAction } from "./status.js";

export function renderDocumentListView(state) {
  return Promise.all(
    listKnowledgeBases(state).map((knowledgeBase) => renderKnowledgeBase(state, knowledgeBase)),
  );
}

async function renderKnowledgeBase({ user }, knowledgeBase) {
  const { scope, label, owner, isWritable } = knowledgeBase;
  const caption = createElement("p.muted");
  const statusElement = createElement("div.status");
  const container = createElement("div.stack");
  let documents;

  const renderDocumentLink = ({ id, title, at }) =>
    createElement(
      "a.card.document-link",
      { href: buildHref({ user, document: id, scope }) },
      createElement("b", title || id),
      createElement("small", joinLabels(title && id, formatDate(at))),
    );

  async function loadDocuments() {
    documents = await listDocuments(knowledgeBase);
    const getText = ({ id, title }) => `${id} ${title ?? ""}`;
    const renderMatches = (matches) => renderPagedList(matches, renderDocumentLink);
    setChildren(
      caption,
      joinLabels(formatCount(documents.length, "document"), `available to ${owner ?? "every user"}`),
    );
    setChildren(container, renderFilterable(documents, `Filter ${scope} documents`, getText, renderMatches));
  }

  async function uploadFiles(files) {
    const existingIds = new Set(documents.map(({ id }) => id));
    const duplicates = files.map(({ name }) => name).filter((name) => existingIds.has(name));
    if (duplicates.length > 0 && !confirm(`Replace the stored version of ${duplicates.join(", ")}?`)) return;
    const formData = new FormData();
    if (owner) formData.set("user", owner);
    for (const file of files) formData.append("file", file);
    setChildren(statusElement, renderLoadingState(`Uploading ${formatCount(files.length, "file")}…`));
    const { items, failed } = await postForm("documents/files", formData);
    apiEvents.dispatchEvent(new Event("change"));
    await loadDocuments();
    setChildren(
      statusElement,
      renderNotice(`Stored ${formatNumber(items.length)} of ${formatCount(files.length, "file")}.`),
      failed.map(({ name, message }) =>
        renderError(message.includes(name) ? message : `${name}: ${message}`),
      ),
    );
  }

  await loadDocuments();
  const uploadControls = isWritable && renderUploadControls(scope, statusElement, uploadFiles);
  const header = createElement("header", createElement("h2", label), uploadControls, caption);
  return createElement(`section.stack.${scope}-documents`, header, statusElement, container);
}

function renderUploadControls(scope, statusElement, uploadFiles) {
  const input = createElement("input", { type: "file", multiple: true, hidden: true });
  const onclick = () => input.click();
  const button = createElement("button.upload", { ariaLabel: `Upload ${scope} files`, onclick }, "Upload");
  input.onchange = async () => {
    if (input.files.length > 0) await runAction(button, statusElement, () => uploadFiles([...input.files]));
    input.value = ""; // otherwise selecting the same file again causes no change event
  };
  return [input, button];
}
