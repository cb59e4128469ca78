// Loading, empty and error states, each displayed in the element that made the request.

import { createElement, setChildren } from "./dom.js";

const latestLoadByElement = new WeakMap();

export const renderError = (...content) => createElement("p.error", { role: "alert" }, content);
export const renderNotice = (...content) => createElement("p.notice", { role: "status" }, content);
export const renderEmptyState = (text) => createElement("p.empty", text);
export const renderLoadingState = (text = "Loading…") => createElement("p.loading", text);

/** Display `content` in `element`, and discard the result of any pending `loadContent` call for it. */
export function showContent(element, content) {
  latestLoadByElement.delete(element);
  setChildren(element, content);
}

/**
 * Display a loading state in `element`, then the result of `renderContent(isCurrent)`, or its error with a
 * retry button. `isCurrent()` is false once a later call has replaced this one, whose result is then discarded.
 * `onRendered` is called after the result is in the DOM.
 */
export async function loadContent(element, renderContent, options = {}) {
  const token = Symbol();
  const isCurrent = () => latestLoadByElement.get(element) === token;
  latestLoadByElement.set(element, token);
  setChildren(element, renderLoadingState(options.loadingText));
  try {
    const content = await renderContent(isCurrent);
    if (!isCurrent()) return;
    setChildren(element, content);
    options.onRendered?.();
  } catch (error) {
    if (!isCurrent()) return;
    const onclick = () => loadContent(element, renderContent, options);
    setChildren(
      element,
      renderError(error.message, createElement("button", { type: "button", onclick }, "Retry")),
    );
  }
}

/** Disable `control` while `action` runs. Display an error of `action` in `statusElement`, until the next run. */
export async function runAction(control, statusElement, action) {
  control.disabled = true;
  setChildren(statusElement);
  try {
    await action();
  } catch (error) {
    setChildren(statusElement, renderError(error.message));
  } finally {
    control.disabled = false;
  }
}
