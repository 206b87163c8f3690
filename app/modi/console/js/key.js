// The API key: asked for when the service wants one, and kept for as long as the tab.
import { byId } from "./dom.js";

const STORED_AS = "modi.key";
const MAX_CHECK_MS = 15_000;
const [dialog, field, keyButton] = ["key-dialog", "key", "key-button"].map(byId);
let asking = null;
let keyInUse = new AbortController();

/** Aborts when the key changes, so that no reply to the old key is shown under the new one. */
export const untilKeyChanges = () => keyInUse.signal;

export const storedKey = () => sessionStorage.getItem(STORED_AS);

// A header holds bytes, and the service compares a key's UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

export const headersWith = (key) => ({
  "Content-Type": "application/json",
  ...(key && { Authorization: `Bearer ${asBytes(key)}` }),
});

const showProblem = (text) => Object.assign(byId("key-problem"), { textContent: text, hidden: !text });

/** Resolves to whether there is a new key. Requests that are refused together share one dialog. */
export function askForKey(problem = "") {
  asking ??= new Promise((resolve) => {
    showProblem(problem);
    noteKeyIsNeeded();
    const earlier = storedKey();
    byId("forget-key").hidden = !earlier;
    dialog.returnValue = "";
    dialog.showModal();
    dialog.onclose = () => {
      if (dialog.returnValue === "forget") sessionStorage.removeItem(STORED_AS);
      field.value = "";
      asking = null;
      resolve(dialog.returnValue === "use");
      if (!dialog.returnValue) return;
      keyInUse.abort();
      keyInUse = new AbortController();
      dispatchEvent(new CustomEvent("keychange", { detail: { isFirst: !earlier } }));
    };
  });
  return asking;
}

export const noteKeyIsNeeded = () => (keyButton.hidden = false);

export const needsKey = () => !keyButton.hidden;

/** A key replaces the stored one only once the service has accepted it. */
async function tryKey(key) {
  const signal = AbortSignal.timeout(MAX_CHECK_MS);
  const response = await fetch("pool", { headers: headersWith(key), signal }).catch(() => null);
  const error = (await response?.json().catch(() => null))?.error;
  if (!dialog.open) return;
  if (response?.ok) {
    sessionStorage.setItem(STORED_AS, key);
    return dialog.close("use");
  }
  const problem =
    error?.code === "unauthorized"
      ? "This API key is not known."
      : (error?.message ?? "The service did not answer, so this key could not be checked.");
  showProblem(storedKey() ? `${problem} The earlier key is kept.` : problem);
  field.select();
}

dialog.addEventListener("submit", (event) => {
  if (event.submitter.value !== "use") return;
  event.preventDefault();
  tryKey(field.value.trim());
});
keyButton.hidden = !storedKey();
keyButton.addEventListener("click", () => askForKey());
