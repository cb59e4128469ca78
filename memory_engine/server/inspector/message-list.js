// The messages of a session. Pages are addressed by turn number, so deletions do not shift them.

import { getJson, postJson } from "./api.js";
import { createDeleteButton } from "./delete-dialog.js";
import { createElement, setChildren } from "./dom.js";
import { formatDate, formatMessage, formatTime, formatTurns } from "./format.js";
import { highlightPromptMessages } from "./prompt-highlight.js";
import { renderNotice, runAction } from "./status.js";

const PAGE_SIZE = 100;
const PRECEDING_MESSAGE_COUNT = 10; // loaded before the turn that a link targets
const MAX_TURN = 1e9;

export class MessageList {
  #user;
  #session;
  #onDeleted;
  #chunks = null;
  #isIndexing = false;
  #list = createElement("div.messages");
  #earlierPager = createElement("div.pager");
  #laterPager = createElement("div.pager");
  element = createElement("div", this.#earlierPager, this.#list, this.#laterPager);

  /** `onDeleted` is called after a message was deleted. */
  constructor(user, session, onDeleted) {
    this.#user = user;
    this.#session = session;
    this.#onDeleted = onDeleted;
  }

  /** Load the messages around `target`, which is a turn number, "last", or undefined for the first page. */
  async loadInitialPage(target) {
    if (target === "last") {
      this.#prependPage(await this.#fetchPage({ before: MAX_TURN }));
      this.#list.lastElementChild?.classList.add("target");
      return;
    }
    const turn = Math.min(Number.parseInt(target), MAX_TURN);
    if (!(turn > 0)) {
      this.#appendPage(await this.#fetchPage({ after: 0 }));
      return;
    }
    const [earlierPage, laterPage] = await Promise.all([
      this.#fetchPage({ before: turn, limit: PRECEDING_MESSAGE_COUNT }),
      this.#fetchPage({ after: turn - 1 }),
    ]);
    this.#prependPage(earlierPage);
    if (laterPage.items[0]?.turn !== turn) {
      this.#list.append(renderNotice(`Turn ${turn} does not exist. It may have been deleted.`));
    }
    this.#appendPage(laterPage);
    this.#list.querySelector(`.notice, [data-turn="${turn}"]`).classList.add("target");
  }

  /** Group the messages by `chunks`, the sorted turn ranges. `isIndexing` is true if more chunks are pending. */
  setChunks(chunks, isIndexing) {
    this.#chunks = chunks;
    this.#isIndexing = isIndexing;
    this.#preserveScrollPosition(() => this.#updateChunkHeadings());
  }

  #fetchPage(range) {
    return getJson("messages", { user: this.#user, session: this.#session, limit: PAGE_SIZE, ...range });
  }

  #appendPage({ items, next }) {
    this.#list.append(...items.map((message) => this.#renderMessage(message)));
    this.#finishPage(this.#laterPager, "Later messages", next, async () =>
      this.#appendPage(await this.#fetchPage({ after: next })),
    );
  }

  #prependPage({ items, next }) {
    this.#list.prepend(...items.map((message) => this.#renderMessage(message)));
    this.#finishPage(this.#earlierPager, "Earlier messages", next, async () => {
      const page = await this.#fetchPage({ before: next });
      this.#preserveScrollPosition(() => this.#prependPage(page));
    });
  }

  #finishPage(pager, label, nextTurn, loadNextPage) {
    const statusElement = createElement("div.status");
    const onclick = ({ target }) => runAction(target, statusElement, loadNextPage);
    setChildren(
      pager,
      nextTurn !== null && [createElement("button.load-more", { onclick }, label), statusElement],
    );
    this.#updateChunkHeadings();
    highlightPromptMessages();
  }

  /** Call `updateDom`, then scroll so that the target, or else the first visible message, does not move. */
  #preserveScrollPosition(updateDom) {
    const view = this.element.closest("#view");
    const { top, bottom } = view.getBoundingClientRect();
    const getTop = (element) => element.getBoundingClientRect().top;
    const isVisible = (element) => top <= getTop(element) && getTop(element) < bottom;
    const candidates = [".target", ".message"].flatMap((selector) => [
      ...this.#list.querySelectorAll(selector),
    ]);
    const anchor = candidates.find(isVisible);
    const previousTop = anchor && getTop(anchor);
    const isAtStart = view.scrollTop === 0 && !this.#earlierPager.hasChildNodes();
    updateDom();
    if (anchor && !isAtStart) view.scrollTop += getTop(anchor) - previousTop;
  }

  #updateChunkHeadings() {
    if (!this.#chunks) return;
    for (const heading of this.#list.querySelectorAll(".chunk-heading")) heading.remove();
    let chunkIndex = 0;
    let previousLabel;
    for (const element of this.#list.querySelectorAll(".message")) {
      const turn = Number(element.dataset.turn);
      // A long message can span several chunks. It is displayed in the first.
      while (this.#chunks[chunkIndex]?.[1] < turn) chunkIndex++;
      const chunk = this.#chunks[chunkIndex];
      const unchunkedLabel = this.#isIndexing ? "Indexing…" : "Not indexed for search";
      const label = chunk?.[0] <= turn ? `Chunk ${chunkIndex + 1} · ${formatTurns(chunk)}` : unchunkedLabel;
      if (label !== previousLabel) {
        element.before(
          createElement("h3.chunk-heading", label, createElement("span", formatDate(element.dataset.at))),
        );
      }
      previousLabel = label;
    }
  }

  #renderMessage(message) {
    const { id, turn, at, role, name, anchor } = message;
    const text = formatMessage(message);
    const deleteButton = createDeleteButton({
      noun: "message",
      preview: text,
      consequences: "The facts, summary lines and profile entries that quote it are deleted too.",
      deleteItem: () =>
        postJson("forget", { what: "message", user: this.#user, session: this.#session, message: id }),
      onDeleted: () => {
        element.remove();
        this.#onDeleted();
      },
    });
    const element = createElement(
      "article.message",
      createElement("span.turn", turn),
      createElement(
        "div.message-header",
        createElement("b", name || role),
        createElement("span.muted", formatTime(at)),
        anchor &&
          createElement("span.tag", { title: "It stays in prompts after it leaves the window." }, "anchor"),
        deleteButton,
      ),
      createElement("p.text", text),
    );
    Object.assign(element.dataset, { session: this.#session, id, turn, at, role, anchor });
    return element;
  }
}
