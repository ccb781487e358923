// The server's routes, the token that opens them, and the stream that says when to look again.

const TOKEN = "evokore.token";
const RANKS = ["readonly", "developer", "admin"];
const RETRY_MS = 2000;

/** Who is signed in. */
export const me = { authenticated: false, name: "", role: "readonly", person: false };

/** Whether this token may change things that need `rank`. @param {"developer" | "admin"} rank */
export const may = (rank) => me.person && RANKS.indexOf(me.role) >= RANKS.indexOf(rank);

/** @param {string | null} token */
export function keepToken(token) {
  if (token) localStorage.setItem(TOKEN, token);
  else localStorage.removeItem(TOKEN);
}

/** @param {string} path @param {RequestInit} [init] */
async function send(path, init) {
  const token = localStorage.getItem(TOKEN);
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(`/api/${path}`, { ...init, headers }).catch(() => {
    throw new Error("The server does not answer. `evokore dashboard` starts it.");
  });
  if (response.ok) return response;
  // Asking again with a dead token would count as guessing.
  if (response.status === 401 && me.authenticated) signOut();
  const { detail, error } = await response.json().catch(() => ({}));
  throw new Error(detail ?? error?.data?.detail ?? error?.message ?? error ?? response.statusText);
}

/** Empty parameters are left out. @param {string} path @param {Record<string, unknown>} [query] @returns {Promise<any>} */
export async function get(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return (await send(given.length ? `${path}?${new URLSearchParams(given)}` : path)).json();
}

/** @param {string} path @param {object | string} [body] An object, or JSON text. @returns {Promise<any>} */
export async function post(path, body = {}) {
  return (await send(path, { method: "POST", body: typeof body === "string" ? body : JSON.stringify(body) })).json();
}

/** Asks whom the kept token stands for, and drops it if nobody. */
export async function identify() {
  if (localStorage.getItem(TOKEN)) Object.assign(me, await get("auth/status"));
  if (!me.authenticated) keepToken(null);
  return me.authenticated;
}

export function signOut() {
  keepToken(null);
  me.authenticated = false;
  location.reload();
}

/**
 * Follows the log while the tab is visible; a browser has only six connections for all its tabs.
 * @param {(news: "change" | "tick" | "offline") => void} hear
 */
export async function follow(hear) {
  let stream = new AbortController();
  document.addEventListener("visibilitychange", () => document.hidden && stream.abort());
  while (me.authenticated) {
    if (document.hidden) await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
    stream = new AbortController();
    try {
      const { body } = await send("live", { signal: stream.signal });
      const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
      for (let part = await reader.read(); !part.done; part = await reader.read()) {
        hear(/^(data: ?tick\s*)+$/.test(part.value) ? "tick" : "change");
      }
    } catch {
      if (stream.signal.aborted) continue;
      hear("offline");
      await new Promise((again) => setTimeout(again, RETRY_MS));
    }
  }
}
