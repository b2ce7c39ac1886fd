// One session as the page knows it. Frames say which tasks are live and in what state; `task.describe` adds the rest.

import { events, read, readExact } from "./api.js";
import { poll, sleep, visible } from "./poll.js";

const PERIOD = 2000;
const PULSE = 1000;
const BATCH = 600; // Its ids fit in the 8 KiB that proxies allow an address.
const BATCHES_AT_ONCE = 4; // So that the summary stays current while a large tree loads.
const RECONNECT = 1500;
const BY_KIND = { approval: "person", question: "person", unknown_outcome: "person", budget: "person" };

/** Fires "graph" for each frame, and "change" when anything else has been read. */
export class LiveSession extends EventTarget {
  summary = null;
  why = null;
  result = null;
  error = null;
  tasks = new Map(); // Ended ones too, in the order of their ids, so a parent comes before its children.
  // Spend changes with no frame, so the tree's rows and the open task are read again while they live.
  onScreen = [];
  opened = null;
  #nodes = new Map();
  #touched = new Set();
  #awaited = new Map();

  constructor(signal, id) {
    super();
    this.id = id;
    const fail = (error) => {
      this.error = error;
      this.#announce("change");
    };
    this.refresh = poll(signal, PERIOD, () => this.#read(signal), fail);
    this.#watch(signal);
  }

  /** It keeps changing while the session lives, and changes once more when it closes. Null until it has started. */
  get pulse() {
    return this.summary && (this.summary.live_tasks ? Math.floor(Date.now() / PULSE) : "closed");
  }

  /**
   * Runs `work` whenever `version()` has changed and is not null, and again after a failure.
   * The function that it returns asks for a run in any case.
   */
  follow(signal, version, work, onError) {
    let seen = null;
    async function run() {
      const now = version();
      if (now === null || now === seen) return;
      seen = now;
      await work().catch((error) => {
        seen = null;
        onError(error);
        if (error.isOutage) throw error; // A refusal is shown in its place, and the rest of the page is live.
      });
    }
    const wake = poll(signal, PERIOD, run);
    this.addEventListener("change", wake, { signal });
    return () => ((seen = null), wake());
  }

  isBackground(task) {
    return this.#nodes.get(task.id)?.background ?? false;
  }

  /** A key of STATES. `why` has only the most urgent tasks of a large session, so the rest go by their records. */
  stateOf(task) {
    if (task.ended) return task.reused && task.status === "completed" ? "reused" : task.status;
    const node = this.#nodes.get(task.id);
    const status = node?.state.status ?? task.status;
    if (node?.abortRequested || this.summary.aborting) return "aborting";
    if (task.kind in BY_KIND || task.kind === "signal") return BY_KIND[task.kind] ?? task.kind;
    if (status === "running" || status === "completing") return status;
    const awaited = this.#awaited.get(task.id)?.waits_for;
    if (awaited) return awaited === "tasks" || awaited === "running" ? status : awaited;
    if (task.kind === "timer") return "timer";
    return task.blocked ? "blocked" : status === "pending" && this.summary.paused ? "paused" : status;
  }

  explanationOf(task) {
    return task.ended ? undefined : this.#awaited.get(task.id);
  }

  // A closed session is read again too, since it may yet be retried or pruned.
  async #read(signal) {
    const session = this.id;
    const summary = await read("session.describe", { session });
    [this.why, this.result] = await Promise.all([
      summary.live_tasks ? read("session.why", { session }) : null,
      this.result ?? (summary.status === "live" ? null : readExact("session.get", { session })),
    ]);
    this.#awaited = new Map(this.why?.tasks.map((one) => [one.task, one]));
    [this.summary, this.error] = [summary, null];
    this.#announce("change");
    const [known, unknown] = this.#stale(summary);
    const wanted = [...known, ...unknown.slice(0, BATCH * BATCHES_AT_ONCE)];
    for (let start = 0; start < wanted.length && !signal.aborted; start += BATCH) {
      const ids = wanted.slice(start, start + BATCH);
      for (const task of (await read("task.describe", { session, ids, results: false })).tasks) {
        this.tasks.set(task.id, task);
      }
      this.#announce("change");
    }
    if (this.tasks.size < summary.tasks) this.refresh();
  }

  #stale({ tasks: count, live_tasks: live }) {
    const [known, unknown] = [[], []];
    for (const id of [...this.onScreen, this.opened]) this.#touched.add(id);
    for (let id = 1; id <= count; id++) {
      const task = this.tasks.get(id);
      if (!task) unknown.push(id);
      else if (!task.ended && (!live || this.#touched.has(id) || !this.#nodes.has(id))) known.push(id);
    }
    this.#touched.clear();
    return [known, unknown];
  }

  // A browser opens six connections to a host at most, so a hidden tab gives its stream up.
  async #watch(signal) {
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
