// Conversion of API values to display text.

const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const NUMBER_FORMAT = new Intl.NumberFormat("en");

export const formatDate = (timestamp) => DATE_FORMAT.format(new Date(timestamp));
export const formatTime = (timestamp) => TIME_FORMAT.format(new Date(timestamp));
export const formatNumber = (value) => NUMBER_FORMAT.format(value);
export const formatTurns = ([first, last]) => (first === last ? `turn ${first}` : `turns ${first}–${last}`);
export const formatSessionName = ({ id, title }) => title || id;
export const joinLabels = (...labels) => labels.filter(Boolean).join(" · ");

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${formatNumber(count)} ${count === 1 ? singular : plural}`;
}

/** Return the text and the tool calls of a message in OpenAI's or Anthropic's format. */
export function formatMessage({ content, tool_calls: toolCalls }) {
  const parts = Array.isArray(content) ? content : [content];
  return [...parts.map(formatContentPart), ...(toolCalls ?? []).map(formatToolCall)]
    .filter(Boolean)
    .join("\n");
}

function formatToolCall(toolCall) {
  const call = toolCall.function ?? toolCall.custom ?? toolCall;
  const input = call.arguments ?? call.input ?? {};
  return `→ ${call.name} ${typeof input === "string" ? input : JSON.stringify(input)}`;
}

function formatContentPart(part) {
  if (!part || typeof part === "string") return part;
  if (part.type === "tool_use") return formatToolCall(part);
  if (part.type === "tool_result") return formatMessage({ content: part.content });
  return part.text ?? `[${part.type}]`;
}
