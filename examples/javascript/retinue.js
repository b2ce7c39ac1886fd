// The protocol of docs/subjects.md and docs/task-graph.md, on a plain NATS connection.
import { createInbox, headers } from "@nats-io/transport-node";
import { immutableJSONPatch } from "immutable-json-patch";

const ROOT_TASK = 1;
const REPLY_MS = 10_000;
const SILENCE_MS = 6_000; // Three missed heartbeats.

/** Publish a brief, and return once JetStream has stored it. It is safe to repeat with the same session. */
export async function publishBrief(nats, agent, brief, session, thread) {
  const named = headers();
  named.set("Retinue-Session", session);
  if (thread) named.set("Retinue-Thread", thread);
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

/** Take a turn in a thread, and give its result. `show` gets all of the agent's text so far, whenever that changes. */
export async function takeTurn(nats, agent, thread, task, session, show) {
  const drafts = []; // By the number of the reply.
  const live = nats.subscribe(`retinue.text.${session}`, {
    callback(error, message) {
      if (error) return; // The record still gives the text.
      const { task, type, attempt, reply, offset = 0, text = "" } = message.json();
      if (task !== ROOT_TASK || !["text", "reset"].includes(type) || attempt < drafts[reply]?.attempt) return;
      // A reset has no offset and no text, so it empties the draft. An offset counts code points.
      const draft = offset && drafts[reply]?.attempt === attempt ? drafts[reply] : { attempt, text: "", length: 0 };
      if (offset !== draft.length) return; // A piece was missed.
      drafts[reply] = { attempt, text: draft.text + text, length: offset + [...text].length };
      show(drafts.flatMap((each) => each.text || []).join("\n"));
    },
  });
  try {
    await publishBrief(nats, agent, { task }, session, thread);
    for await (const { seq, value } of watch(nats, session)) if (seq && !value.tasks[ROOT_TASK]) break;
  } finally {
    live.unsubscribe();
  }
  // Live events may be lost, so the record has the last word. A Python agent has a result and no replies.
  const ended = await call(nats, "session.get", { session });
  const replies = ended.status === "refused" ? [] : await recordedReplies(nats, session);
  if (!replies.length && ended.status === "completed") {
    replies.push(typeof ended.result === "string" ? ended.result : JSON.stringify(ended.result));
  }
  show(replies.join("\n"));
  return ended;
}

async function recordedReplies(nats, session) {
  const replies = [];
  for (let page = { has_more: true }; page.has_more; ) {
    page = await call(nats, "session.text", { session, after: page.cursor });
    replies.push(...page.events.filter((e) => e.task === ROOT_TASK && e.type === "text").map((e) => e.text));
  }
  return replies;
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
