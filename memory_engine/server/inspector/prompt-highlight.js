// Highlighting of the displayed messages that the current prompt contains.

let currentPrompt = null;

/** Set the prompt to highlight: `{ session, context }`, or null for none. */
export function setHighlightedPrompt(prompt) {
  currentPrompt = prompt;
  highlightPromptMessages();
}

export function highlightPromptMessages() {
  for (const { dataset } of document.querySelectorAll("#view .message")) {
    dataset.block = currentPrompt ? findBlockName(dataset, currentPrompt) : "";
  }
}

function findBlockName(message, { session, context }) {
  if (message.session === session) {
    if (context.window_turns.includes(Number(message.turn))) return "window";
    if (message.anchor === "true" && context.message_ids.includes(message.id)) return "recall";
  }
  const isRecalled = context.hits.some(
    (hit) => hit.session === message.session && hit.message_ids.includes(message.id),
  );
  return isRecalled ? "recall" : "";
}
