// One session as the page knows it. Frames say which tasks are live and in what state; `task.describe` adds the rest.

import { events, read } from "./api.js";
import { poll, sleep, visible } from "./poll.js";

const PERIOD = 2000;
const BATCH = 600; // Its ids fit in the 8 KiB that proxies allow an address.
const RECONNECT = 1500;
const REQUESTS = ["approval", "question", "unknown_outcome", "budget"];

/** Fires "graph" for each frame, and "change" when anything else has been read. */
export class LiveSession extends EventTarget {
  summary = null;
  why = null;
  result = null;
  error = null;
  tasks = new Map(); // Ended ones too, in the order of their ids, so a parent comes before its children.
  onScreen = []; // Spend changes with no frame, so these are read again while they live.
  #nodes = new Map();
  #touched = new Set();
  #awaited = new Map();
  #isSettled = false;

  constructor(signal, id) {
    super();
    this.id = id;
    const fail = (error) => {
      this.error = error;
      this.#announce("change");
    };
    this.refresh = poll(signal, PERIOD, () => this.#read(signal), fail);
    this.#follow(signal);
  }

  isBackground(task) {
    return this.#nodes.get(task.id)?.background ?? false;
  }

  /** [a status that has a tone, the words for it]. */
  stateOf(task) {
    if (task.ended) return [task.status, task.error?.code ?? (task.reused ? "reused" : task.status)];
    const node = this.#nodes.get(task.id);
    const status = node?.state.status ?? task.status;
    if (node?.abortRequested) return ["aborted", "aborting"];
    if (REQUESTS.includes(task.kind)) return ["person", "needs a person"];
    const awaited = status !== "running" && this.#awaited.get(task.id)?.waits_for;
    if (awaited === "limit") return [awaited, "over a limit"];
    if (awaited === "turn") return ["limit", "awaits its turn"];
    return awaited === "blocked" || awaited === "paused" ? [awaited, awaited] : [status, status];
  }

  explanationOf(task) {
    return task.ended ? undefined : this.#awaited.get(task.id);
  }

  async #read(signal) {
    if (this.#isSettled) return;
    const session = this.id;
    const summary = await read("session.describe", { session });
    const stale = this.#stale(summary.tasks);
    [this.why, this.result] = await Promise.all([
      summary.live_tasks ? read("session.why", { session }) : null,
      this.result ?? (summary.status === "live" ? null : read("session.get", { session })),
    ]);
    this.#awaited = new Map(this.why?.tasks.map((one) => [one.task, one]));
    [this.summary, this.error] = [summary, null];
    this.#announce("change");
    for (let start = 0; start < stale.length && !signal.aborted; start += BATCH) {
      const ids = stale.slice(start, start + BATCH);
      for (const task of (await read("task.describe", { session, ids, results: false })).tasks) {
        this.tasks.set(task.id, task);
      }
      this.#announce("change");
    }
    this.#isSettled = !summary.live_tasks && !this.#stale(summary.tasks).length;
  }

  #stale(count) {
    const ids = [];
    for (const id of this.onScreen) this.#touched.add(id);
    for (let id = 1; id <= count; id++) {
      const task = this.tasks.get(id);
      if (!task || (!task.ended && (this.#touched.has(id) || !this.#nodes.has(id)))) ids.push(id);
    }
    this.#touched.clear();
    return ids;
  }

  // A browser opens six connections to a host at most, so a hidden tab gives its stream up.
  async #follow(signal) {
    while (!signal.aborted) {
      await visible();
      const stream = new AbortController();
      document.addEventListener("visibilitychange", () => stream.abort(), { signal: stream.signal });
      try {
        for await (const [name, data] of events("graph.watch", this.id, AbortSignal.any([signal, stream.signal]))) {
          if (name === "graph") this.#apply([{ path: "", value: data.value }]);
          else if (name === "frame") this.#apply(data.ops);
          this.refresh();
          if (name === "end") return;
        }
      } catch {
        // The reads above report an outage, and keep the tree right until the stream is back.
      } finally {
        stream.abort();
        this.#nodes.clear();
      }
      await sleep(RECONNECT);
    }
  }

  #apply(ops) {
    for (const { op, path, value } of ops) {
      if (!path) this.#nodes.clear();
      if (op === "remove") this.#nodes.delete(Number(path.split("/").pop()));
      else {
        for (const node of path ? [value] : Object.values(value.tasks)) {
          this.#nodes.set(node.id, node);
          this.#touched.add(node.id);
        }
      }
    }
    this.#announce("graph");
  }

  #announce(name) {
    this.dispatchEvent(new Event(name));
  }
}
