// Keeps what /pool says fresh for the view that is open. A poll that fails does not end the polling.
import { callQuietly, newestOnly } from "./api.js";
import { askForKey, noteKeyIsNeeded } from "./key.js";

const REFRESH_MS = 5000;
const HUNG_AFTER_MS = 8000;
const HUNG = `The service has not answered for ${HUNG_AFTER_MS / 1000} seconds. It may be hung or overloaded.`;
const newest = newestOnly();
let view, timer, hasOfferedKey;

/** `next` is `{show(pool), fail(error)}`, or undefined to stop. */
export function watchPool(next) {
  view = next;
  refreshPool();
}

export async function refreshPool() {
  clearTimeout(timer);
  const signal = newest();
  if (!view || document.hidden) return;
  timer = setTimeout(() => {
    view.fail(new Error(HUNG));
    refreshPool();
  }, HUNG_AFTER_MS);
  const [pool, error] = await callQuietly("pool", undefined, signal).then(
    (reply) => [reply],
    (failure) => [null, failure],
  );
  if (signal.aborted) return;
  clearTimeout(timer);
  if (error?.status === 401) offerKey();
  else timer = setTimeout(refreshPool, REFRESH_MS);
  if (error) view.fail(error);
  else view.show(pool);
}

/** Once, and never over a field in use: what is typed next would go into the dialog. */
function offerKey() {
  noteKeyIsNeeded();
  if (!hasOfferedKey && !document.activeElement.matches("textarea, input")) askForKey();
  hasOfferedKey = true;
}

document.addEventListener("visibilitychange", refreshPool);
