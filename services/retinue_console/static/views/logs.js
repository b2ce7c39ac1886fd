// Tracebacks and log records, oldest first: of a whole session, or of one task.

import { read } from "../lib/api.js";
import { h, paint } from "../lib/dom.js";
import { taskLink } from "../lib/format.js";
import { empty, loading, problem } from "../lib/widgets.js";

const KEPT = 1000; // As many as the system keeps of a session.
const TONES = { warning: "person", error: "bad", critical: "bad" };

/** A record may come after its task has ended, so this reads on for as long as the session lives. */
export function logs(signal, live, task = null, whenEmpty = null) {
  const [list, foot] = [h("ol.logs"), h("div.foot", loading())];
  let after = null;

  async function readOn() {
    for (let hasMore = true; hasMore && !signal.aborted;) {
      const page = await read("session.logs", { session: live.id, task, after });
      list.append(...page.records.map((record) => line(record, task === null)));
      while (list.childElementCount > KEPT) list.firstChild.remove();
      [after, hasMore] = [page.cursor, page.has_more];
    }
    paint(foot, list.childElementCount === 0, (isEmpty) => isEmpty && whenEmpty);
  }

  const fail = (error) => paint(foot, error.message, () => problem(error));
  live.follow(signal, () => live.pulse, readOn, fail);
  return h("div", list, foot);
}

export function logsPart(signal, live) {
  const nothing = empty("Nothing is logged", "Tracebacks, and what agents and tools log, appear here for 7 days.");
  return h("div.card.padded", logs(signal, live, null, nothing));
}

function line({ at, session, task, name, attempt, level, logger, message, traceback }, namesTask) {
  const about = h(
    "p.who",
    h("b", level),
    h("span", { title: new Date(at).toLocaleString() }, new Date(at).toLocaleTimeString()),
    namesTask && h("a", { href: taskLink(session, task) }, `${name} #${task}`),
    attempt > 1 && h("span", `attempt ${attempt}`),
    h("span", logger),
  );
  const trace = traceback && h("pre.json.traceback", traceback.trimEnd());
  return h(`li.entry.${TONES[level] ?? "idle"}`, about, h("p.prose", message), trace);
}
