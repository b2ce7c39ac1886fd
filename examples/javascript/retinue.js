// The protocol of docs/subjects.md and docs/task-graph.md, on a plain NATS connection.
import { createInbox, headers } from "@nats-io/transport-node";
import { immutableJSONPatch } from "immutable-json-patch";

const REPLY_MS = 10_000;
const SILENCE_MS = 6_000; // Three missed heartbeats.

/** Publish a brief, and return once JetStream has stored it. It is safe to repeat with the same session. */
export async function publishBrief(nats, agent, brief, session) {
  const named = headers();
  named.set("Retinue-Session", session);
  const options = { headers: named, timeout: REPLY_MS };
  const { error } = (await nats.request(`retinue.delegate.${agent}`, JSON.stringify(brief), options)).json();
  if (error) throw new Error(error.description);
}

/** Call a verb. A large reply is several messages, and `request` would give only the first. */
export async function call(nats, verb, request) {
  const replies = await nats.requestMany(`retinue.api.${verb}`, JSON.stringify(request), { maxWait: REPLY_MS });
  for await (const { body } of joinParts(replies)) {
    if (isFailure(body)) throw new Error(`${body.error.code}: ${body.error.message}`);
    return body;
  }
  throw new Error(`${verb} got no reply. It may or may not have taken effect.`);
}

/** Yield `{seq, value}` for a session's graph as it stands, then after each frame, until the session closes. */
export async function* watch(nats, session) {
  while (!(yield* watchUntilGap(nats, session)));
}

/** Returns true if the session closed, and false after a gap or a silence. */
async function* watchUntilGap(nats, session) {
  const inbox = createInbox();
  const messages = nats.subscribe(inbox);
  let silence;
  try {
    let { seq, value } = await call(nats, "graph.watch", { session, inbox });
    yield { seq, value };
    silence = setTimeout(() => messages.unsubscribe(), SILENCE_MS);
    for await (const { body, message } of joinParts(messages)) {
      silence.refresh();
      if (body.end) return true;
      if ((body.heartbeat ? body.sent : body.prev) !== seq) break;
      message.respond();
      if (body.heartbeat) continue;
      seq = body.seq;
      value = immutableJSONPatch(value, body.ops);
      yield { seq, value };
    }
    return false;
  } finally {
    clearTimeout(silence);
    messages.unsubscribe();
  }
}

async function* joinParts(messages) {
  const parts = [];
  for await (const message of messages) {
    parts.push(message.data);
    const [part, of] = (message.headers?.get("Retinue-Part") || "1/1").split("/");
    if (part === of) yield { body: JSON.parse(Buffer.concat(parts.splice(0))), message };
  }
}

// The result of a failed session has an `error` too, beside its other fields.
const isFailure = (reply) => Object.keys(reply).join() === "error";
