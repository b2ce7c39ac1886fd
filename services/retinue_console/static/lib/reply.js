// What a session's root agent has written and called, in order: from its record, or from its stream.

import { events, read, Refusal } from "./api.js";
import { freshness } from "./freshness.js";
import { sleep, visible } from "./poll.js";

const ROOT = 1;
const REST = 1000;

/** `items` holds {text} and {call, name, status, progress}. `result` is set once the stream has ended. */
export class Reply {
  items = new Map();
  result = null;
  #unconfirmed = new Set(); // Text from before the stream broke. It may have been withdrawn meanwhile.

  constructor(session, onchange) {
    [this.session, this.onchange] = [session, onchange];
  }

  async readRecord() {
    let replies = 0;
    for (let page = { has_more: true }; page.has_more;) {
      page = await read("session.text", { session: this.session, after: page.cursor });
      for (const event of page.events)
        this.#take(event.type === "text" && event.task === ROOT ? { ...event, reply: ++replies } : event);
    }
  }

  /** Each stream starts again from the record, and each event has its place, so a repeat changes nothing. */
  async follow(signal) {
    let since = null;
    const report = (message) => freshness.report(this, message ? { message, since } : null);
    signal.addEventListener("abort", () => report(null));
    while (!signal.aborted) {
      this.#unconfirmed = new Set([...this.items].filter(([, item]) => item.text).map(([key]) => key));
      try {
        for await (const [type, event] of events("session.stream", this.session, signal)) {
          if (type === "error") throw new Refusal(event);
          since = Date.now();
          report(null);
          this.#take(event);
          this.onchange();
          if (this.result) return;
        }
      } catch (error) {
        if (!signal.aborted) report(error.message);
      }
      await sleep(REST);
      await visible();
    }
  }

  #take({ type, task, reply, offset, text, call, name, status, value, result }) {
    const key = call ? `call ${call}` : `reply ${reply}`;
    if (type === "progress") return Object.assign(this.items.get(`call ${task}`) ?? {}, { progress: value });
    if (task !== ROOT || (type === "text" && !text)) return;
    this.#unconfirmed.delete(key);
    if (!this.items.has(key)) for (const stale of this.#unconfirmed) this.items.delete(stale);
    if (type === "text") this.items.set(key, { text: (offset ? this.items.get(key).text : "") + text });
    else if (type === "reset") this.items.delete(key);
    else if (type === "result") this.result = result;
    else this.items.set(key, { ...this.items.get(key), call, name, ...(status && { status }) });
  }
}
