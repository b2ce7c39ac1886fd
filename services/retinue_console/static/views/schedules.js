// The schedules, with their next and last runs and their controls.

import { act, read } from "../lib/api.js";
import { fill, h, paint } from "../lib/dom.js";
import { duration, sessionLink } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { newId } from "../lib/start-again.js";
import { button, facts, loading, pill, problem, sessionPill, when } from "../lib/widgets.js";

const PERIOD = 5000;
const DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

export function schedulesPart(signal) {
  const [notice, list] = [h("div", loading()), h("ul.lines")];
  const rows = new Map(); // They last, so that a refresh takes neither the focus nor a refusal away.
  let hasRead = false;

  async function load() {
    const asked = performance.now();
    const { schedules } = await read("schedules.list");
    const names = schedules.map((one) => one.schedule);
    hasRead = true;
    for (const name of rows.keys()) if (!names.includes(name)) rows.delete(name);
    for (const one of schedules) {
      if (!rows.has(one.schedule)) rows.set(one.schedule, scheduleRow(one.schedule, refresh));
      rows.get(one.schedule).show(one, asked);
    }
    paint(list, names, () => names.map((name) => rows.get(name).element));
    fill(
      notice,
      !names.length && h("p.muted", "None. A schedule in retinue.yaml starts an agent or a mission at set times."),
    );
  }

  const refresh = poll(signal, PERIOD, load, (error) => hasRead || paint(notice, error.message, () => problem(error)));
  return h("section.card.panel", { "aria-label": "Schedules" }, h("h2", "Schedules"), notice, list);
}

function scheduleRow(schedule, refresh) {
  const [title, runs, outcome] = [h("div"), h("div.wide.stack"), h("div.wide", { role: "status" })];
  const toggle = button("", "", () => control(isPaused ? "resume" : "pause"));
  const trigger = button("", "Run now", () => control("trigger", { new_session: (run ??= newId()) }));
  const controls = h("div.actions", toggle, trigger);
  let [isPaused, run, shownAt] = [false, null, 0];
  trigger.ariaLabel = `Run now: ${schedule}`;

  /** A list that was asked for before a control's reply may not have that change. */
  function show(one, asked) {
    if (asked < shownAt) return;
    [isPaused, shownAt] = [one.paused, asked];
    fill(toggle, isPaused ? "Resume" : "Pause").ariaLabel = `${toggle.textContent} ${schedule}`;
    paint(title, [one.paused, timing(one), one.agent, one.mission], () => [
      h("div.title", h("b", schedule), one.paused && pill("paused")),
      h("p.muted", `${timing(one)}, it starts the ${one.agent ? `agent ${one.agent}` : `mission ${one.mission}`}.`),
    ]);
    paint(runs, [one.next, one.last, one.problem, one.paused], () => runsOf(one));
  }

  async function control(verb, more) {
    if (controls.ariaBusy) return;
    controls.ariaBusy = true;
    fill(outcome);
    try {
      const reply = await act(`schedule.${verb}`, { schedule, ...more });
      if (more) fill(outcome, "Started ", h("a", { href: sessionLink(reply.session) }, reply.session), ".");
      else show(reply, performance.now());
      if (more) run = null;
    } catch (error) {
      const again = error.isOutage ? " It may have taken effect. Press again, and it still counts once." : "";
      const message =
        error.code === "busy" ? "Its last run is still live. Try again when that has ended." : error.message;
      fill(outcome, problem({ message: message + again }));
    }
    controls.ariaBusy = null;
    refresh();
  }

  return { element: h("li.schedule", { "aria-label": schedule }, title, controls, runs, outcome), show };
}

const runsOf = ({ next, last, paused, problem: why }) => [
  facts({
    "Next run": paused ? "None while paused" : next ? when(next) : "None",
    "Last run": last
      ? h("a.title", { href: sessionLink(last.session) }, when(last.started), sessionPill(last))
      : "None yet",
  }),
  why && problem({ message: `Its latest firing was refused. ${why.replace(/^[a-z_]+: /, "")}` }),
];

/** The commonest cron expressions are put in words. */
function timing({ every, cron, zone }) {
  if (every) return `Every ${duration(every * 1000).replace(".0", "")}`;
  const [, minute, hour, day] = /^(\d+) (\d+) \* \* (\*|[0-7]|1-5)$/.exec(cron) ?? [];
  if (!minute) return `At the cron times ${cron} (${zone})`;
  return `Every ${DAYS[day] ?? (day === "*" ? "day" : "weekday")} at ${hour.padStart(2, 0)}:${minute.padStart(2, 0)} (${zone})`;
}
