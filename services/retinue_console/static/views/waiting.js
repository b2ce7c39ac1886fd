// Why a session stands still. Tasks that wait for the same thing share a line.

import { h, icon } from "../lib/dom.js";
import { counted, number, requestLink, taskLink } from "../lib/format.js";
import { toneOf, when } from "../lib/widgets.js";

const SHOWN = 4;
const FOR_SEVERAL = {
  running: "Workers are running them.",
  worker: "They are ready, and wait for a worker to have a free slot.",
  paused: "The session is paused. Resume it.",
};

export function reasons(why) {
  const groups = new Map();
  for (const task of why.tasks) {
    if (task.waits_for === "tasks") continue;
    const key = FOR_SEVERAL[task.waits_for] ?? `${task.name} ${task.reason}`;
    const first = groups.get(key);
    if (first) Object.assign(first, { count: first.count + 1, reason: FOR_SEVERAL[task.waits_for] ?? task.reason });
    else groups.set(key, { ...task, count: 1 });
  }
  return { groups: [...groups.values()], omitted: why.omitted };
}

export function reasonsCard(session, { groups, omitted }) {
  const rest = groups.slice(SHOWN).reduce((sum, group) => sum + group.count, omitted);
  const title = groups.every((group) => group.waits_for === "running")
    ? "Nothing is held up"
    : "What it is waiting for";
  return h(
    "section.card.reasons",
    { "aria-label": "What it is waiting for" },
    h("h2", title),
    h(
      "ul",
      groups.slice(0, SHOWN).map((group) => reasonLine(session, group)),
    ),
    rest > 0 && h("p.muted", `And ${counted(rest, "more live task")}, which the tree shows.`),
  );
}

export function reasonLine(session, one) {
  const [tone, others] = [toneOf(one.waits_for), (one.count ?? 1) - 1];
  const subject = h("a", { href: taskLink(session, one.task) }, `${one.name} #${one.task}`);
  const times = [one.until && h("span", one.request ? "Expires " : "Ends ", when(one.until)), escalation(one)];
  return h(
    `li.reason.${tone}`,
    icon(tone),
    h(
      "div",
      h("p", subject, others > 0 && h("span.muted", ` and ${number(others)} more`), h("span.because", one.reason)),
      h("p.times", times),
    ),
    one.request &&
      !one.isForOthers &&
      h("a.button.primary", { href: others ? "#/inbox" : requestLink(one.request) }, "Review"),
  );
}

function escalation({ next_escalation: next }) {
  return next && h("span", `Escalates to ${next.to.join(", ")} `, when(next.at));
}
