// Why a session stands still. Tasks that wait for the same thing share a line.

import { h } from "../lib/dom.js";
import { counted, number, requestLink, taskLink } from "../lib/format.js";
import { stateIcon, toneOf, when } from "../lib/widgets.js";

const SHOWN = 4;
const FOR_SEVERAL = {
  running: "Workers are running them.",
  worker: "They are ready, and wait for a worker to have a free slot.",
};
const TIME_WORDS = { person: "expires", signal: "gives up", retry: "tries again", timer: "ends" };
const PAUSED = "Nothing new starts until it is resumed. Running steps finish, and timers and deadlines keep counting.";

export function reasons(why, summary) {
  const tasks = why.tasks.filter((task) => task.waits_for !== "tasks");
  const hasRoom = tasks.filter((task) => task.until).length <= SHOWN;
  const alike = Map.groupBy(tasks, ({ task, name, reason, until, waits_for: awaited }) => {
    const shared = !summary.aborting && FOR_SEVERAL[awaited];
    return until && hasRoom ? task : shared || (awaited === "paused" ? reason : `${name} ${reason}`);
  });
  const groups = [...alike].map(([key, all]) => {
    if (all[0].until) all.sort((a, b) => Date.parse(a.until) - Date.parse(b.until));
    const reason = all.length > 1 && key === FOR_SEVERAL[all[0].waits_for] ? key : all[0].reason;
    return { ...all[0], reason, count: all.length, lastUntil: all.at(-1).until };
  });
  groups.sort((a, b) => (b.waits_for === "blocked") - (a.waits_for === "blocked"));
  return { groups, omitted: why.omitted, heading: headingOf(groups, summary) };
}

function headingOf(groups, { status, paused, aborting }) {
  if (aborting) return ["It is being aborted"];
  if (paused) return ["It is paused", PAUSED];
  if (status !== "live") return ["Its background work goes on"];
  const isMoving = groups.length > 0 && groups.every((group) => group.waits_for === "running");
  return [isMoving ? "Nothing is held up" : "What it is waiting for"];
}

export function reasonsCard(session, { groups, omitted, heading: [title, note] }) {
  const rest = groups.slice(SHOWN).reduce((sum, group) => sum + group.count, omitted);
  return h(
    "section.card.reasons",
    { "aria-label": "What it is waiting for" },
    h("h2", title),
    h(
      "ul",
      groups.slice(0, SHOWN).map((group) => reasonLine(session, group)),
    ),
    rest > 0 && h("p.muted", `And ${counted(rest, "more live task")}, which the tree shows.`),
    note && h("p.muted", note),
  );
}

export function reasonLine(session, one) {
  const others = (one.count ?? 1) - 1;
  const subject = h("a", { href: taskLink(session, one.task) }, `${one.name} #${one.task}`);
  return h(
    `li.reason.${toneOf(one.waits_for)}`,
    stateIcon(one.waits_for),
    h(
      "div",
      h("p", subject, others > 0 && h("span.muted", ` and ${number(others)} more`), h("span.because", one.reason)),
      h("p.times", one.until && ends(one, others), escalation(one, others)),
    ),
    one.request &&
      !one.isForOthers &&
      h("a.button.primary", { href: others ? "#/inbox" : requestLink(one.request) }, "Review"),
  );
}

function ends({ waits_for: awaited, until, lastUntil }, others) {
  if (!others) return h("span", `It ${TIME_WORDS[awaited]} `, when(until));
  return h("span", `The first ${TIME_WORDS[awaited]} `, when(until), ", and the last ", when(lastUntil));
}

function escalation({ next_escalation: next }, others) {
  return next && h("span", `${others ? "The first escalates" : "Escalates"} to ${next.to.join(", ")} `, when(next.at));
}
