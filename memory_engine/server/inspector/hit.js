// A search hit, with its source, score and signals.

import { createElement, createExternalLink } from "./dom.js";
import { formatDate, formatTurns, joinLabels } from "./format.js";
import { buildHref } from "./route.js";
import { renderNotice } from "./status.js";

const MIN_DISPLAYED_SIGNAL = 0.005; // smaller values would be displayed as 0.00

export const DESCRIPTION_BY_SIGNAL = {
  bm25: "The BM25 keyword score of the passage.",
  coverage: "The share of the query's terms that the passage contains, weighted by rarity.",
  window_coverage: "The share of the query's terms in the passage and its neighbors, weighted by rarity.",
  source_bm25_share: "The BM25 score of the whole session or document, relative to the best one.",
  cosine: "The cosine similarity between the vectors of the query and the passage.",
  similarity: "Vector similarity, calibrated so that unrelated text is near 0 and related text is near 1.",
  near_date: "How close the passage's time, or a date in its text, is to the period in the query.",
  speaks_of_date: "How well a date in the passage's text matches the period in the query.",
  by_named_speaker: "1 if the query names the passage's speaker.",
  history_share: "How well the passage matches the keywords of both the preceding turns and the query.",
  cross_encoder: "The score of the cross-encoder reranker.",
  is_update: "1 if the passage is a later update of another top hit.",
  is_repeat: "1 if the passage was ranked lower because a later message repeats it.",
  in_stretch: "1 if the passage is in the time range that the query asks to recap.",
  logit: "The ranker's output after boosts. It determines the order of the hits.",
  answerable: "The estimated probability that the stored text answers the query at all.",
};

const DESCRIPTION_BY_DEGRADATION = {
  embedder: "The embedding model is unavailable, so only keywords were used.",
  indexing: "Some text is still being indexed, so results may change.",
  reranker: "The reranker is unavailable.",
  summary: "The summary is not up to date.",
};

/** Render the `degraded` values of a response, or nothing if there are none. */
export function renderDegradedNotice(degraded) {
  const descriptions = [...new Set(degraded)].map(
    (name) => DESCRIPTION_BY_DEGRADATION[name] ?? `Unavailable: ${name}.`,
  );
  return descriptions.length > 0 && renderNotice(descriptions.join(" "));
}

/** Render a link to the first turn of a hit or a dropped hit. `scope` is a document's knowledge base, if known. */
export function renderHitLink(
  { user, getSessionName },
  { session, document, turns, title, headings = [] },
  scope,
) {
  const label = session
    ? joinLabels(getSessionName(session), formatTurns(turns))
    : [...new Set([title || document, ...headings])].join(" › ");
  return createElement(
    "a.hit-link",
    { href: buildHref({ user, session, document, scope, turn: turns[0] }) },
    label,
  );
}

export function renderHit(state, hit, { scope, showSignals = false } = {}) {
  const externalLink = createExternalLink(hit.url, "Open the source ↗");
  const caption = joinLabels(hit.document, hit.page && `page ${hit.page}`, formatDate(hit.start));
  return createElement(
    `article.card.hit.${hit.session ? "recall" : "documents"}`,
    createElement("div.hit-header", renderHitLink(state, hit, scope), renderScore(hit.score)),
    createElement("small", caption, externalLink && [" · ", externalLink]),
    createElement("p.text", hit.text),
    createElement(
      "details",
      { open: showSignals },
      createElement("summary", "Signals"),
      renderSignals(hit.signals),
    ),
  );
}

function renderScore(score) {
  const bar = createElement("i");
  bar.style.width = `${score * 100}%`;
  return createElement(
    "span.score",
    createElement("span.score-bar", bar),
    createElement("b", score.toFixed(2)),
  );
}

function renderSignals(signals) {
  // Touch screens have no tooltips, so a click displays the description too.
  const caption = createElement("small");
  const chips = Object.entries(signals)
    .filter(([, value]) => Math.abs(value) >= MIN_DISPLAYED_SIGNAL)
    .map(([name, value]) => {
      const title = DESCRIPTION_BY_SIGNAL[name] ?? name;
      const onclick = () => caption.replaceChildren(title);
      return createElement(
        "button",
        { title, onclick },
        name.replaceAll("_", " "),
        createElement("b", value.toFixed(2)),
      );
    });
  return [createElement("div.signals", chips), caption];
}
