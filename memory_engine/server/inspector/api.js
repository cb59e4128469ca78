// The HTTP client. The API key is kept in sessionStorage, so it is discarded with the tab.

const STORAGE_KEY = "key";
const MAX_PAGE_SIZE = 1000;

/** Dispatches `unauthorized` after a 401 response, and `change` after stored data was added or deleted. */
export const apiEvents = new EventTarget();

/** A failed request. `status` is the HTTP status, or 0 if there was no response. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const getApiKey = () => sessionStorage.getItem(STORAGE_KEY);
export const setApiKey = (key) => sessionStorage.setItem(STORAGE_KEY, key);
export const clearApiKey = () => sessionStorage.removeItem(STORAGE_KEY);

/** Convert `parameters` to a query string, without the null and undefined values. */
export function buildQueryString(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null)).toString();
}

export const getJson = (path, parameters = {}) => sendRequest(`${path}?${buildQueryString(parameters)}`);

export function postJson(path, fields) {
  const headers = { "Content-Type": "application/json" };
  return sendRequest(path, { method: "POST", headers, body: JSON.stringify(fields) });
}

export const postForm = (path, formData) => sendRequest(path, { method: "POST", body: formData });

export function deleteResource(path, parameters) {
  return sendRequest(`${path}?${buildQueryString(parameters)}`, { method: "DELETE" });
}

/** Return the items of every page of a paginated route. */
export async function getAllPages(path, parameters) {
  const items = [];
  for (let after = 0; after !== null;) {
    const page = await getJson(path, { ...parameters, after, limit: MAX_PAGE_SIZE });
    items.push(...page.items);
    after = page.next;
  }
  return items;
}

/** Return the stored messages from `firstTurn` to `lastTurn`, inclusive. */
export async function getMessages(user, session, [firstTurn, lastTurn]) {
  const range = { after: firstTurn - 1, before: lastTurn + 1, limit: MAX_PAGE_SIZE };
  return (await getJson("messages", { user, session, ...range })).items;
}

async function sendRequest(path, { headers, ...options } = {}) {
  let response, body;
  try {
    headers = { ...headers, Authorization: `Bearer ${getApiKey()}` };
    response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    body = isJson && response.status !== 204 ? await response.json() : null;
  } catch {
    throw new ApiError("The service is not responding. Check that it is running.", 0);
  }
  if (response.ok) return body;
  if (response.status === 401) apiEvents.dispatchEvent(new Event("unauthorized"));
  const message = body?.error?.message ?? `The service responded with HTTP status ${response.status}.`;
  throw new ApiError(message, response.status);
}
