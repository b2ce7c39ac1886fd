// The console's HTTP API. The token is in localStorage, which unlike a cookie is private to this port.

const TOKEN = "retinue.token";

export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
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

async function send(verb, { query = {}, token = identity.token, accept, ...options }) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(accept && { Accept: accept }) };
  let response;
  try {
    response = await fetch(`api/${verb}?${new URLSearchParams(given)}`, { headers, ...options });
  } catch {
    throw new Refusal({ code: "unavailable", message: "The console cannot be reached." });
  }
  if (response.ok) return response;
  const fromProxy = { error: { code: "unavailable", message: `The server answered ${response.status}.` } };
  const { error } = await response.json().catch(() => fromProxy);
  if (response.status === 401 && token && token === identity.token) identity.set(null, error.message);
  throw new Refusal(error);
}

const call = async (verb, options) => parse(await (await send(verb, options)).text());

export const read = (verb, query) => call(verb, { query });
export const act = (verb, body) => call(verb, { method: "POST", body: JSON.stringify(body) });
export const bytesOf = async (id) =>
  (await send("files.get", { query: { file_id: id }, accept: "application/octet-stream" })).blob();
export const checkToken = (token) => call("token.check", { token });
export const redeem = (code) => call("link.redeem", { method: "POST", body: JSON.stringify({ code }), token: null });

/** Yields [name, data] for each event. EventSource cannot send a header, so this reads the stream itself. */
export async function* frames(session, signal) {
  const response = await send("graph.watch", { query: { session }, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const events = (unfinished + chunk.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      const match = /^event: (\w+)\ndata: (.*)$/s.exec(event);
      if (match) yield [match[1], JSON.parse(match[2])];
    }
  }
}
