// The console's HTTP API. The token is in localStorage, which unlike a cookie is private to this port.

import { parseExact } from "./exact-json.js";

const TOKEN = "retinue.token";
const TIMEOUT = 15_000; // The console itself gives up on a service after 5 s, and pings a stream every 2 s.
const FILE_TIMEOUT = 120_000;
const UNREACHABLE = "The console cannot be reached.";

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }

  /** No answer came, so an action may or may not have taken effect. Repeat it with the same key. */
  get isOutage() {
    return this.code === "unavailable";
  }
}

/** Fires "change" when someone signs in or out, in any tab. `farewell` says why, if they did not ask for it. */
export const identity = new (class extends EventTarget {
  farewell = "";

  get token() {
    return localStorage.getItem(TOKEN);
  }

  set(token, farewell = "") {
    if (token) localStorage.setItem(TOKEN, token);
    else localStorage.removeItem(TOKEN);
    this.farewell = farewell;
    this.dispatchEvent(new Event("change"));
  }
})();
addEventListener("storage", (event) => event.key === TOKEN && identity.dispatchEvent(new Event("change")));

/** Keeps the digits of an integer that a double would round, since people approve and edit what they see. */
export function parse(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  const isRounded = (value) => typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return JSON.parse(text, (_, value, { source }) => (isRounded(value) ? JSON.rawJSON(source) : value));
}

/** Aborts its `signal` once `milliseconds` have passed since it was made or last renewed. */
function deadline(milliseconds) {
  const late = new AbortController();
  let timer;
  const stop = () => clearTimeout(timer);
  const renew = () => (stop(), (timer = setTimeout(() => late.abort(), milliseconds)));
  const lost = () => (late.signal.aborted ? `No answer came in ${milliseconds / 1000} s.` : UNREACHABLE);
  const explain = (error) => (error instanceof Refusal ? error : new Refusal({ code: "unavailable", message: lost() }));
  renew();
  return { signal: late.signal, renew, stop, explain };
}

async function send(verb, { query = {}, token = identity.token, accept, ...options }) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(accept && { Accept: accept }) };
  const response = await fetch(`api/${verb}?${new URLSearchParams(given)}`, { headers, ...options });
  if (response.ok) return response;
  const fromProxy = { code: "unavailable", message: `The server answered ${response.status}.` };
  const error = (await response.json().catch(() => null))?.error;
  if (response.status === 401 && token && token === identity.token) identity.set(null, error?.message);
  throw new Refusal(error?.message ? error : fromProxy);
}

/** Every call ends within its `timeout`, body included, and throws nothing but a Refusal. */
async function call(verb, { timeout = TIMEOUT, take = async (response) => parse(await response.text()), ...options }) {
  const { signal, stop, explain } = deadline(timeout);
  try {
    return await take(await send(verb, { ...options, signal }));
  } catch (error) {
    throw explain(error);
  } finally {
    stop();
  }
}

export const read = (verb, query, token) => call(verb, { query, token });
/** For a reply with users' values that are to be shown whole. */
export const readExact = (verb, query) => call(verb, { query, take: async (reply) => parseExact(await reply.text()) });
export const act = (verb, body) => call(verb, { method: "POST", body: JSON.stringify(body) });
export const bytesOf = (id) =>
  call("files.get", {
    query: { file_id: id },
    accept: "application/octet-stream",
    timeout: FILE_TIMEOUT,
    take: (response) => response.blob(),
  });
export const upload = (file) =>
  call("files.put", {
    method: "POST",
    query: { name: file.name, media_type: file.type || null },
    body: file,
    timeout: FILE_TIMEOUT,
  });
export const checkToken = (token) => call("token.check", { token });
export const redeem = (code) => call("link.redeem", { method: "POST", body: JSON.stringify({ code }), token: null });

/**
 * Yields [name, data] for each event of a session's stream, and throws a Refusal if it breaks or falls silent.
 * EventSource cannot send a header, so this reads the stream itself.
 */
export async function* events(verb, session, signal) {
  const silence = deadline(TIMEOUT);
  try {
    const response = await send(verb, { query: { session }, signal: AbortSignal.any([signal, silence.signal]) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      silence.renew();
      const blocks = (unfinished + chunk.value).split("\n\n");
      unfinished = blocks.pop();
      for (const block of blocks) {
        const match = /^event: (\w+)\ndata: (.*)$/s.exec(block);
        if (match) yield [match[1], parse(match[2])];
      }
    }
  } catch (error) {
    throw silence.explain(error);
  } finally {
    silence.stop();
  }
}
