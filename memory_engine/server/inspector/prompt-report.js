// The report of one prompt: tokens by block, included and dropped items, and the prompt's messages.

import { getMessages } from "./api.js";
import { createElement } from "./dom.js";
import { formatMessage, formatNumber } from "./format.js";
import { renderDegradedNotice, renderHit, renderHitLink } from "./hit.js";
import { findDocuments } from "./knowledge-bases.js";
import { renderPagedList } from "./list.js";
import { buildHref } from "./route.js";
import { loadContent } from "./status.js";

// The capture group makes `split` keep the blocks.
const MEMORY_BLOCK = /^(<memory_(?:profile|summary|facts|recall|documents)\b[^]*?^<\/memory_\w+>)/m;
const MEMORY_BLOCK_NAME = /^<memory_(profile|summary|facts|recall|documents)\b/;

export function renderPromptReport(state, context) {
  const { profile, dropped, messages } = context;
  const hits = context.hits.toSorted((left, right) => right.score - left.score);
  const documentCache = new Map();
  return [
    renderTokenUsage(context),
    renderDegradedNotice(context.degraded),
    profile.length > 0 && renderSection("Profile", profile, renderProfileEntries(state, profile)),
    renderSection(
      "Recalled",
      hits,
      renderPagedList(hits, (hit, index) => renderHit(state, hit, { showSignals: index === 0 })),
    ),
    renderSection(
      "Dropped",
      dropped,
      renderPagedList(dropped, (item) => renderDroppedItem(state, item, documentCache)),
    ),
    renderSection("Prompt", messages, createElement("div.card.prompt", renderMessages(messages))),
  ];
}

function renderSection(title, items, content) {
  const heading = createElement("summary", title, createElement("span.muted", items.length || "nothing"));
  return createElement("details.report-section", { open: true }, heading, items.length > 0 && content);
}

function renderTokenUsage({ tokens, budget, mode, blocks, timings }) {
  const usedBlocks = Object.entries(blocks).filter(([, tokenCount]) => tokenCount > 0);
  const durationMs = Object.values(timings).reduce((sum, duration) => sum + duration, 0);

  function renderSegment([name, tokenCount]) {
    const segment = createElement(`i.${name}`, { title: `${name}: ${tokenCount} tokens` });
    segment.style.flexGrow = tokenCount;
    return segment;
  }

  const renderLegendItem = ([name, tokenCount]) =>
    createElement(`li.${name}`, name, createElement("b", formatNumber(tokenCount)));
  return createElement(
    "div.card.tokens",
    createElement(
      "p",
      createElement("strong", formatNumber(tokens)),
      createElement("span", ` of ${formatNumber(budget)} tokens`),
      createElement("span.muted", `${mode} · ${durationMs.toFixed(0)} ms`),
    ),
    createElement("div.token-bar", [...usedBlocks, ["unused", budget - tokens]].map(renderSegment)),
    createElement("ul", usedBlocks.map(renderLegendItem)),
  );
}

function renderProfileEntries({ user }, entries) {
  const renderEntry = ({ text, session, turn, superseded_by: successorId }) =>
    createElement(
      "li",
      createElement(
        "a.text",
        { href: buildHref({ user, session, turn }) },
        successorId ? createElement("s", text) : text,
      ),
    );
  return createElement("ul.card.profile.included-entries", entries.map(renderEntry));
}

function renderDroppedItem(state, item, documentCache) {
  const { block, what, why, score, turns } = item;
  const excerpt = turns && createElement("div.excerpt");
  if (excerpt) {
    loadContent(excerpt, async () => {
      const text = await loadDroppedText(state, item, documentCache);
      return createElement("p.muted", { title: text }, text);
    });
  }
  return createElement(
    `div.dropped.${item.document ? "documents" : block}`,
    turns ? renderHitLink(state, item) : createElement("span", `${block}: ${what}`),
    createElement("span.tag", why),
    score !== null && createElement("b", score.toFixed(2)),
    excerpt,
  );
}

/** Return the stored text at the turns of a dropped hit, which the response omits. */
async function loadDroppedText(state, { session, document: id, turns }, documentCache) {
  if (session) return (await getMessages(state.user, session, turns)).map(formatMessage).join("\n");
  if (!documentCache.has(id)) documentCache.set(id, findDocuments(state, id));
  const matches = await documentCache.get(id).finally(() => documentCache.delete(id));
  if (matches.length !== 1) return ""; // deleted, or in both knowledge bases
  const blocks = matches[0].blocks.slice(turns[0] - 1, turns[1]);
  return blocks.map(({ text }) => text).join("\n");
}

function renderMessages(messages) {
  return messages.map((message, index) => {
    const { role } = message;
    const isQuestion = role === "user" && index === messages.length - 1;
    const defaultBlock = role === "system" ? "system" : isQuestion ? "question" : "window";
    const parts = formatMessage(message).split(MEMORY_BLOCK);
    return parts
      .filter((text) => parts.length === 1 || text.trim())
      .map((text) => {
        const block = MEMORY_BLOCK_NAME.exec(text)?.[1] ?? defaultBlock;
        return createElement(`div.${block}`, createElement("b", role), createElement("p.text", text));
      });
  });
}
