// The sign-in form.

import { apiEvents, clearApiKey, getApiKey, getJson, setApiKey } from "./api.js";
import { setChildren } from "./dom.js";
import { renderError, runAction } from "./status.js";

const INVALID_KEY_MESSAGE = "This key is not valid. It may be incomplete or revoked.";
const KEY_PREFIX = /^(authorization:\s*)?bearer\s+/i;
const HEADER_VALUE = /^[\x21-\x7e]+$/;

const form = document.querySelector("#sign-in");
const appElement = document.querySelector("#app");
const statusElement = form.querySelector(".status");

/** Sign in with the stored key or the form. `onSignIn` receives the key's tenant and permissions. */
export function initializeSignIn(onSignIn) {
  async function signIn(key) {
    if (!HEADER_VALUE.test(key)) throw new Error(INVALID_KEY_MESSAGE);
    setApiKey(key);
    const permissions = await getJson("key").catch((error) => {
      throw error.status === 401 ? new Error(INVALID_KEY_MESSAGE) : error;
    });
    form.reset();
    form.hidden = true;
    appElement.hidden = false;
    onSignIn(permissions);
  }

  async function submitKey(key) {
    await runAction(form.querySelector("button"), statusElement, () => signIn(key));
    form.hidden = !appElement.hidden;
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    submitKey(form.key.value.trim().replace(KEY_PREFIX, ""));
  };
  apiEvents.addEventListener("unauthorized", showInvalidKeyError);
  if (getApiKey()) submitKey(getApiKey());
  else form.hidden = false;
}

export function signOut() {
  clearApiKey();
  location.replace(location.pathname);
}

function showInvalidKeyError() {
  clearApiKey();
  document.querySelector("dialog[open]")?.close();
  appElement.hidden = true;
  form.hidden = false;
  setChildren(statusElement, renderError(INVALID_KEY_MESSAGE));
}
