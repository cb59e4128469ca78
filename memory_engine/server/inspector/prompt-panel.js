// The question form, and one prompt for each policy variant.

import { postJson } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { formatSessionName } from "./format.js";
import { setHighlightedPrompt } from "./prompt-highlight.js";
import { renderPromptReport } from "./prompt-report.js";
import { loadContent, renderEmptyState, renderLoadingState, showContent } from "./status.js";

// The id of a session, or of a user, that has no stored data. Building a prompt does not create it.
const UNUSED_ID = `new-${Date.now()}`;
const LOADING_TEXT = "Building the prompt…";

const form = document.querySelector("#question-form");
const variantsElement = document.querySelector("#variants");
const compareButton = document.querySelector("#compare");
let appState = null;
let submittedQuery = null;

/** Clear the prompts until the next `updatePromptPanel`. */
export function resetPromptPanel({ clearQuestion = false } = {}) {
  appState = null;
  if (clearQuestion) submittedQuery = null;
  rebuildPrompts();
}

/**
 * Apply a new state. The selected session follows the view until a question is submitted. After that, the
 * prompts are rebuilt only if the user changes or the selected session is deleted.
 */
export function updatePromptPanel(state) {
  const { user, isUserMissing, sessions, route } = state;
  const isSameUser = appState !== null && appState.user === user && appState.isUserMissing === isUserMissing;
  const previousSession = form.session.value;
  const session = isSameUser && submittedQuery !== null ? previousSession : route.session;
  appState = state;
  setChildren(
    form.session,
    createElement("option", { value: UNUSED_ID }, "A new session"),
    sessions.map((info) =>
      createElement("option", { value: info.id, selected: info.id === session }, formatSessionName(info)),
    ),
  );
  if (!isSameUser || form.session.value !== previousSession) rebuildPrompts();
}

export function rebuildPrompts() {
  for (const variant of variantsElement.children) buildPrompt(variant);
}

function renderPlaceholder() {
  if (appState?.isUserMissing) return renderEmptyState("Select a user to build a prompt.");
  if (submittedQuery === null) {
    return renderEmptyState("Ask a question to see its prompt. Nothing is stored, and no LLM is called.");
  }
  return appState ? null : renderLoadingState(LOADING_TEXT);
}

function buildPrompt(variant) {
  const resultElement = variant.querySelector(".result");
  const isFirstVariant = variant === variantsElement.firstElementChild;
  if (isFirstVariant) setHighlightedPrompt(null);
  const placeholder = renderPlaceholder();
  if (placeholder) return showContent(resultElement, placeholder);

  const state = appState;
  const session = form.session.value;
  const policy = [...new FormData(variant.querySelector("form"))].filter(([, value]) => value !== "");
  const request = {
    user: state.user ?? UNUSED_ID,
    session,
    query: submittedQuery,
    ...Object.fromEntries(policy),
  };

  async function renderPrompt(isCurrent) {
    const context = await postJson("context", request);
    if (!isCurrent()) return null;
    if (isFirstVariant) setHighlightedPrompt({ session, context });
    return renderPromptReport(state, context);
  }

  loadContent(resultElement, renderPrompt, { loadingText: LOADING_TEXT });
}

function addVariant() {
  const variant = document.querySelector("#variant-template").content.firstElementChild.cloneNode(true);
  variant.onchange = () => buildPrompt(variant);
  variant.onsubmit = (event) => event.preventDefault();
  variantsElement.append(variant);
  return variant;
}

function toggleComparison() {
  const isComparing = variantsElement.children.length === 1;
  compareButton.ariaPressed = isComparing;
  if (!isComparing) return variantsElement.lastElementChild.remove();
  const firstPolicy = variantsElement.querySelector("form");
  const variant = addVariant();
  const { mode, budget } = variant.querySelector("form");
  mode.value = firstPolicy.mode.value === "window" ? "retrieval" : "window";
  budget.value = firstPolicy.budget.value;
  buildPrompt(variant);
}

form.onsubmit = (event) => {
  event.preventDefault();
  submittedQuery = form.question.value;
  rebuildPrompts();
};
form.session.onchange = rebuildPrompts;
compareButton.onclick = toggleComparison;
addVariant();
