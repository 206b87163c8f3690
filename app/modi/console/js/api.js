// Calls to the service. Routes are relative, so that the console also works behind a path prefix.
import { askForKey, headersWith, storedKey, untilKeyChanges } from "./key.js";

const UNREACHABLE = "The service cannot be reached. Check that it is running, and try again.";

/** `details` is the API's `error` object. */
export class ApiError extends Error {
  constructor(details, status) {
    super(details.message);
    Object.assign(this, { details, status });
  }
}

async function send(route, body, signal, mayAskForKey, headers) {
  const key = storedKey();
  const response = await fetch(route, {
    method: body ? "POST" : "GET",
    headers: { ...headersWith(key), ...headers },
    body: JSON.stringify(body),
    signal: AbortSignal.any([untilKeyChanges(), signal].filter(Boolean)),
  }).catch(() => {
    throw new ApiError({ message: UNREACHABLE });
  });
  if (response.ok) return response;
  // A proxy's error page is not the API's JSON.
  const reply = await response.json().catch(() => null);
  const details = { message: `The service answered with HTTP ${response.status}.`, ...reply?.error };
  if (response.status === 401) {
    details.message = key ? "The service no longer accepts this API key." : "An API key is needed.";
    // The key may have been changed while this request was on its way.
    if (key !== storedKey() || (mayAskForKey && (await askForKey(key ? details.message : "")))) {
      return send(route, body, signal, mayAskForKey, headers);
    }
  }
  throw new ApiError(details, response.status);
}

export const call = async (route, body, signal) => (await send(route, body, signal, true)).json();

/** For calls that the user did not ask for: no dialog may take the keyboard from them. */
export const callQuietly = async (route, body, signal) => (await send(route, body, signal, false)).json();

export const fetchFile = async (route, name) => new File([await (await send(route)).blob()], name);

/** Yield `["open"]`, then `[name, data]` for each server-sent event; an `error` event throws. */
export async function* events(route, body, signal, requestId) {
  const response = await send(route, body, signal, true, { "X-Request-Id": requestId });
  yield ["open"];
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const blocks = (unread + value).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks) {
      const [, name, json] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      if (name === "error") throw new ApiError(JSON.parse(json).error);
      if (name) yield [name, JSON.parse(json)];
    }
  }
}

/** For work where only the newest counts: each call aborts the signal that the one before it gave. */
export function newestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
