// One message of a thread and all that came of it: the reply, its calls, its requests to people, and its end.

import { act, read, readExact } from "../lib/api.js";
import { arrange, fill, h, icon, paint } from "../lib/dom.js";
import { requestLink, sessionLink, taskLink } from "../lib/format.js";
import { Reply } from "../lib/reply.js";
import { newId } from "../lib/start-again.js";
import { button, downloads, longText, problem, toneOf, value, when } from "../lib/widgets.js";
import { RequestCard, verdict } from "./request.js";

const SPOKEN_CHARACTERS = 400;
const PROGRESS_CHARACTERS = 80;
const DESCRIBED_CALLS = 200;
const CALL_ENDS = { completed: "done", aborted: "stopped" };
const FAILURES = {
  model_auth: "The model's provider did not accept the key.",
  model_request: "The model's provider refused the request.",
  model_rate_limit: "The model's provider is taking no more requests for now.",
  model_unavailable: "The model could not be reached.",
  output_cut_off: "The answer was too long, and was cut off.",
  invalid_output: "The answer did not have the form that this agent must give.",
  budget: "The agent reached one of its limits.",
  timeout: "The agent ran out of time.",
  guardrail: "A guardrail stopped this turn.",
  blocked: "This turn was blocked.",
};

export class Turn {
  summary = null; // Until its thread lists it.
  #result = null;
  #reply;
  #stream = null;
  #isWhole = false; // It has ended, and all of it has been read.
  #hasReceipt = false;
  #wasSentHere;
  #isHead = false;
  #holdUp = null;
  #files = null;
  #retry = null;
  #parts = new Map(); // The element of each item of the reply.
  #requests = new Map(); // By id: a card, or for one that was settled before it was seen, {element}.
  #steers = [];
  #isLast = false;
  #said = h("div.said");
  #flow = h("div.flow");
  #end = h("div.stack");
  #refusal = h("div");
  #meta = h("p.meta");
  #answer = h("div.answer", this.#flow, this.#end, this.#refusal, this.#meta);
  element = h("li.turn", { tabindex: -1 });

  constructor(signal, session, brief, refresh, onEnd) {
    Object.assign(this, { signal, session, brief, refresh, onEnd });
    this.#wasSentHere = Boolean(brief);
    this.#reply = new Reply(session, () => this.#streamed());
  }

  get isLive() {
    return !this.#result && (this.summary?.status ?? "live") === "live";
  }

  /** Only the thread's live turn, its head, has a stream: a browser has few connections. */
  async load(isHead) {
    const { session, summary } = this;
    this.#isHead = isHead;
    if (!summary) {
      const result = await read("session.get", { session }).catch(() => null);
      if (result?.status === "refused") this.#result = result;
      return;
    }
    if (isHead && !this.#stream) {
      this.#stream = new AbortController();
      this.#reply.follow(AbortSignal.any([this.signal, this.#stream.signal]));
    }
    if (!this.#isWhole && (!this.#hasReceipt || summary.status !== "live")) await this.#readRecord();
    const mayAsk = isHead || (summary.status !== "live" && summary.live_tasks > 0);
    if (mayAsk || [...this.#requests.values()].some((card) => card.isFinal === false)) await this.#readWaits();
    else this.#holdUp = null;
  }

  async #readRecord() {
    const { session } = this;
    const { input, result, error, decisions, summary } = await readExact("session.receipt", { session });
    [this.brief, this.#hasReceipt] = [input, true];
    for (const one of decisions) if (!this.#requests.has(one.id)) this.#requests.set(one.id, { element: settled(one) });
    if (summary.status === "live") return;
    if (!this.#reply.result && !summary.joined) {
      const recorded = new Reply(session);
      await recorded.readRecord();
      this.#stream?.abort();
      this.#reply = recorded;
    }
    const calls = [...this.#reply.items.values()].filter((item) => item.status === "completed");
    const ids = calls.slice(-DESCRIBED_CALLS).map((item) => item.call);
    if (ids.length && !downloads(result))
      this.#files = (await read("task.describe", { session, ids })).tasks.map((one) => one.result);
    this.#isWhole = true;
    this.#ended({ status: summary.status, result, error });
  }

  async #readWaits() {
    const { session } = this;
    const { tasks } = await read("session.why", { session });
    const mine = tasks.some((one) => one.request) ? (await read("inbox.list", { session })).requests : [];
    for (const request of mine) {
      if (!this.#requests.has(request.id)) this.#requests.set(request.id, new RequestCard(request, this.refresh));
      this.#requests.get(request.id).update?.(request);
    }
    for (const [id, card] of this.#requests) if (!mine.some((one) => one.id === id)) card.close?.();
    const first = tasks.find((one) => !["running", "tasks"].includes(one.waits_for));
    this.#holdUp = mine.length ? { waits_for: "person", reason: "It waits for you." } : first;
  }

  #streamed() {
    if (this.#reply.result) {
      this.#ended(this.#reply.result);
      this.refresh();
    }
    this.draw();
  }

  #ended(ending) {
    const isNews = (this.#stream || this.#wasSentHere) && !this.#result;
    this.#result = ending;
    const said = typeof ending.result === "string" ? ending.result.slice(0, SPOKEN_CHARACTERS) : "The reply is ready.";
    if (isNews) this.onEnd(ending.status === "completed" ? said : failure(ending));
  }

  stop() {
    return this.#control("session.abort");
  }

  async #control(verb, more) {
    if (this.#answer.ariaBusy) return;
    this.#answer.ariaBusy = true;
    fill(this.#refusal);
    await act(verb, { session: this.session, ...more }).catch(({ message }) =>
      fill(this.#refusal, problem({ message })),
    );
    this.#answer.ariaBusy = null;
    this.refresh();
  }

  /** `steers` are the messages that joined this turn. */
  draw(steers = this.#steers, isLast = this.#isLast) {
    [this.#steers, this.#isLast] = [steers, isLast];
    const { session, summary } = this;
    const hadFocus = this.element.contains(document.activeElement);
    const bubbles = [this, ...steers].map((turn) => turn.#bubble(turn !== this));
    arrange(this.element, [...bubbles, this.#answer]);
    arrange(this.#flow, this.#flowing());
    const state = [Boolean(this.#result), this.#isWhole, this.#isHead, this.#holdUp?.reason, isLast, summary?.status];
    paint(this.#end, state, () => (this.#result ? this.#ending() : this.#standing()));
    paint(
      this.#meta,
      summary?.started,
      (started) => started && [when(started), " · ", h("a", { href: sessionLink(session) }, "Details")],
    );
    if (hadFocus && document.activeElement === document.body) this.element.focus({ preventScroll: true });
  }

  #bubble(isSteer) {
    const { task, files, ...rest } = this.brief ?? {};
    const by = this.summary?.started_by;
    paint(this.#said, [Boolean(this.brief), isSteer, by], () => [
      h("span.spoken", `${by ?? "Someone"} wrote:`),
      this.brief ? longText("div.prose", task) : h("p.muted", "This message has not been read yet."),
      Object.keys(rest).length > 0 && value(rest),
      downloads(files),
      isSteer && h("p.meta", "Added while it worked"),
    ]);
    return this.#said;
  }

  #flowing() {
    const items = [...this.#reply.items];
    const answer = this.#result?.status === "completed" ? this.#result.result : undefined;
    // The result stands for the text that it was made from.
    const isPartOf = (text) => typeof answer === "string" && answer.includes(text.trim());
    if (answer !== undefined && items.at(-1)?.[1].text) items.pop();
    while (items.at(-1)?.[1].text && isPartOf(items.at(-1)[1].text)) items.pop();
    const flow = items.map(([key, item]) => {
      if (!this.#parts.has(key)) this.#parts.set(key, h(item.call ? "p.call" : "div.prose"));
      const element = this.#parts.get(key);
      paint(element, item, () => item.text ?? callLine(this.session, item));
      return { element, call: item.call };
    });
    for (const [id, { element }] of [...this.#requests].reverse()) {
      const task = Number(id.split("-").at(-1));
      const place = flow.findLastIndex((one) => one.call <= task);
      flow.splice(place < 0 ? flow.length : place + 1, 0, { element });
    }
    return flow.map((one) => one.element);
  }

  #standing() {
    const line = (tone, ...content) => h(`p.standing.${tone}`, icon(tone), h("span", content));
    if (!this.isLive) return line("idle", "Loading the reply…");
    if (this.summary && !this.#isHead)
      return line(
        "idle",
        "It waits for its turn. ",
        button("quiet", "Withdraw", () => this.stop()),
      );
    const { waits_for: awaited, reason, name, task } = this.#holdUp ?? {};
    if (!reason || awaited === "turn") return line("active", "Working…");
    return line(toneOf(awaited), name && h("a", { href: taskLink(this.session, task) }, `${name}: `), reason);
  }

  #ending() {
    const { status, result, error } = this.#result;
    if (status === "completed")
      return [
        result === null || result === "" ? h("p.muted", "It finished, with nothing to say.") : value(result),
        downloads(this.#files),
      ];
    if (status === "aborted") return h("p.standing.stopped", icon("stopped"), failure(this.#result));
    const again = () => this.#control("session.retry", { new_session: (this.#retry ??= newId()) });
    return [
      problem({ message: [h("b", failure(this.#result)), "\n", error?.message] }),
      this.#isLast && status !== "refused" && h("div.actions", button("", "Try again", again)),
    ];
  }
}

function failure({ status, error }) {
  if (status === "aborted") return "This turn was stopped.";
  return status === "refused"
    ? "This message was refused."
    : (FAILURES[error?.code] ?? "The agent failed before it had answered.");
}

function callLine(session, { call, name, status, progress }) {
  const tone = toneOf(status ?? "running");
  const note = typeof progress === "string" ? progress : JSON.stringify(progress);
  const state = status ? (CALL_ENDS[status] ?? "failed") : (note?.slice(0, PROGRESS_CHARACTERS) ?? "under way");
  return h(`a.${tone}`, { href: taskLink(session, call) }, icon(tone), h("b", name), " ", h("span", state));
}

const settled = (one) => h("div.spread.decided", verdict(one), h("a", { href: requestLink(one.id) }, "What was asked"));
