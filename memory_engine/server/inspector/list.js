// Lists that render one page of items at a time, so that their cost does not grow with the item count.

import { createElement, setChildren } from "./dom.js";
import { formatNumber } from "./format.js";
import { renderEmptyState } from "./status.js";

const PAGE_SIZE = 100;
const MIN_FILTERABLE_COUNT = 13;

/** Render the page of `items` that contains `visibleIndex`, with buttons that add the adjacent pages. */
export function renderPagedList(items, renderItem, visibleIndex = 0) {
  let startIndex = visibleIndex < items.length ? visibleIndex - (visibleIndex % PAGE_SIZE) : 0;
  let endIndex = startIndex;
  const list = createElement("div.list");
  const previousButton = createElement("button.load-more", { onclick: prependPage }, "Show previous");
  const nextButton = createElement("button.load-more", { onclick: appendPage });
  const renderPage = (first) =>
    items.slice(first, first + PAGE_SIZE).map((item, offset) => renderItem(item, first + offset));

  function prependPage() {
    startIndex -= PAGE_SIZE;
    list.prepend(...renderPage(startIndex));
    previousButton.hidden = startIndex === 0;
  }

  function appendPage() {
    list.append(...renderPage(endIndex));
    endIndex += PAGE_SIZE;
    nextButton.hidden = endIndex >= items.length;
    nextButton.textContent = `Show more (${formatNumber(items.length - endIndex)})`;
  }

  previousButton.hidden = startIndex === 0;
  appendPage();
  return [previousButton, list, nextButton];
}

/** Render `renderItems(items)`. A long list gets an input, labelled `label`, that filters on `getText(item)`. */
export function renderFilterable(items, label, getText, renderItems) {
  const container = createElement("div.filtered", renderItems(items));
  if (items.length < MIN_FILTERABLE_COUNT) return container;

  function applyFilter({ target }) {
    const query = target.value.trim().toLowerCase();
    const matches = items.filter((item) => getText(item).toLowerCase().includes(query));
    setChildren(container, matches.length > 0 ? renderItems(matches) : renderEmptyState("No matches."));
  }

  const properties = { type: "search", placeholder: label, ariaLabel: label, oninput: applyFilter };
  return [createElement("input.filter", properties), container];
}
