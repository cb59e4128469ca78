// Element construction. Strings become text nodes and are never parsed as HTML.

/**
 * Create an element from a tag name with optional classes: `createElement("p.muted", { title }, "text", child)`.
 * If the first child is a plain object, its entries are assigned as properties.
 */
export function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.classList.add(...classNames);
  return setChildren(element, ...children);
}

/** Replace the children of `element` and return it. Arrays are flattened. Falsy values except 0 are omitted. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Create a `<details>` element that calls `renderContent(container)` when it is first opened. */
export function createLazyDetails(selector, summary, renderContent, { open = false } = {}) {
  const container = createElement("div");
  const details = createElement(selector, { open }, createElement("summary", summary), container);
  if (open) renderContent(container);
  else details.addEventListener("toggle", () => renderContent(container), { once: true });
  return details;
}

/** Create a link that opens in a new tab. Return null unless `url` is an absolute http or https URL. */
export function createExternalLink(url, label) {
  if (!["http:", "https:"].includes(URL.parse(url)?.protocol)) return null;
  return createElement("a.link", { href: url, title: url, target: "_blank", rel: "noreferrer" }, label);
}
