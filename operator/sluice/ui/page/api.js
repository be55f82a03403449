// Requests to the page's server: the one that `sluice ui` runs, or the one that a team shares.

// Only the shared server adds this script.
const SHARED = document.querySelector('script[src="account.js"]');
const GONE = `the server does not answer${SHARED ? "" : ". If you started `sluice ui` again, open its new link"}`;

// The token is removed from the address at once, so that a copied link does not carry it.
export function takeToken() {
  if (!location.hash.startsWith("#token=")) return false;
  localStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", "#/runs");
  return true;
}

async function open(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`/api/${path}`, { headers, ...options }).catch(() => Promise.reject(new Error(GONE)));
  if (response.ok) return response;
  const { error, fields } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { fields, lasting: response.status < 500 });
}

export const get = async (path) => (await open(path)).json();
export const getBlob = async (path) => (await open(path)).blob();
export const post = async (path, form) => (await open(path, { method: "POST", body: JSON.stringify(form) })).json();

async function* messages(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(() => ({ done: true }));
  let rest = "";
  for (let chunk = await read(); !chunk.done; chunk = await read()) {
    const lines = chunk.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

// For a command that takes long, and reports as it goes. It is not sent again if the connection breaks.
export async function* postAndListen(path, form, signal) {
  for await (const message of messages(await open(path, { method: "POST", body: JSON.stringify(form), signal }))) {
    if (message.failure) throw new Error(message.failure);
    if (message.end) return;
    yield message;
  }
  throw new Error("The connection broke before the end");
}

// Calls `receive` with each message until the signal aborts. Each connection begins with {fresh}, and starts over.
// A hidden tab lets go of its connections, since a browser allows only six to one server.
export async function stream(path, receive, signal) {
  while (!signal.aborted) {
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
      continue;
    }
    const attempt = new AbortController();
    const either = AbortSignal.any([signal, attempt.signal]);
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: either });
    let trouble = { failure: GONE };
    try {
      const response = await open(path, { signal: either });
      receive({ fresh: true });
      for await (const message of messages(response)) {
        if (message.failure || message.end) trouble = message;
        else if (!either.aborted) receive(message);
      }
    } catch (error) {
      trouble = { failure: error.message, end: error.lasting };
    }
    if (either.aborted) continue;
    attempt.abort();
    receive(trouble);
    if (trouble.end) return;
    await new Promise((resolve) => setTimeout(resolve, 1500));
  }
}
