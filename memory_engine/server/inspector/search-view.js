// Search results from a user's conversations and from the documents.

import { postJson } from "./api.js";
import { createElement, createLazyDetails, setChildren } from "./dom.js";
import { renderDegradedNotice, renderHit } from "./hit.js";
import { listKnowledgeBases } from "./knowledge-bases.js";

const MAX_HITS = 20;

export async function renderSearchView(state) {
  const { user, route } = state;
  const sources = [
    ...(user ? [{ label: "Conversations", path: "search", owner: user }] : []),
    ...listKnowledgeBases(state).map((knowledgeBase) => ({ ...knowledgeBase, path: "documents/search" })),
  ];
  const results = await Promise.all(
    sources.map(({ path, owner }) => postJson(path, { user: owner, query: route.query, limit: MAX_HITS })),
  );
  return [
    createElement("header", createElement("h2", `Results for “${route.query}”`)),
    renderDegradedNotice(results.flatMap(({ degraded }) => degraded)),
    sources.map((source, index) => renderResultGroup(state, source, results[index])),
  ];
}

function renderResultGroup(state, { label, scope }, { hits, below_threshold: lowScoringHits }) {
  const renderHits = (items) =>
    createElement(
      "div.list",
      items.map((hit) => renderHit(state, hit, { scope })),
    );
  return createElement(
    "section.group",
    createElement("h3", label, createElement("span.muted", hits.length || "no hits")),
    renderHits(hits),
    lowScoringHits.length > 0 &&
      createLazyDetails(
        "details.below-threshold",
        `${lowScoringHits.length} below the threshold`,
        (container) => setChildren(container, renderHits(lowScoringHits)),
      ),
  );
}
