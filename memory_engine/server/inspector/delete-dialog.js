// Delete buttons and their confirmation dialog.

import { apiEvents } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { runAction } from "./status.js";

const dialog = document.querySelector("#delete-dialog");
const [cancelButton, confirmButton] = dialog.querySelectorAll("button");
const statusElement = dialog.querySelector(".status");

cancelButton.onclick = () => dialog.close();
dialog.oncancel = (event) => {
  if (cancelButton.disabled) event.preventDefault();
};

/**
 * Create a button that deletes an item after confirmation.
 *
 * @param noun The type of the item, such as "message".
 * @param buttonText The visible text of the button.
 * @param preview The item's name or text.
 * @param consequences What else is deleted or kept.
 * @param deleteItem Sends the request. If it fails, the dialog stays open and displays the error.
 * @param onDeleted Updates the view.
 */
export function createDeleteButton({
  noun,
  buttonText = "Delete",
  preview,
  consequences,
  deleteItem,
  onDeleted,
}) {
  const label = `Delete this ${noun}`;

  async function confirmDeletion() {
    cancelButton.disabled = true; // a request that was sent cannot be cancelled
    try {
      await deleteItem();
    } finally {
      cancelButton.disabled = false;
    }
    dialog.close();
    apiEvents.dispatchEvent(new Event("change"));
    onDeleted();
  }

  function openDialog() {
    setChildren(dialog.querySelector("h2"), `${label}?`);
    setChildren(dialog.querySelector("blockquote"), preview);
    setChildren(dialog.querySelector(":scope > p"), consequences);
    setChildren(statusElement);
    confirmButton.onclick = () => runAction(confirmButton, statusElement, confirmDeletion);
    dialog.showModal();
  }

  return createElement(
    "button.borderless.delete",
    { onclick: openDialog, ariaLabel: label, title: label },
    buttonText,
  );
}
