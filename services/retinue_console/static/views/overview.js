// How the whole system stands. Each part has its own calls, so one that is refused or fails leaves the others.

import { read } from "../lib/api.js";
import { h, icon, paint } from "../lib/dom.js";
import { capital, counted, duration, number, sessionLink, sessionsLink } from "../lib/format.js";
import { PERIODS, startOf } from "../lib/periods.js";
import { poll } from "../lib/poll.js";
import { loading, problem, when } from "../lib/widgets.js";
import { schedulesPart } from "./schedules.js";
import { spendPart } from "./spend.js";
import { workersPart } from "./workers.js";

const PERIOD = 2500;
const SHOWN_FAILURES = 5;
const WAITS = {
  worker: "for a worker",
  retry: "to try again",
  paused: "while paused",
  timer: "on a timer",
  signal: "for a signal",
  turn: "for their turn",
};
const FAILURES = ["failed", "faulted", "orphaned"];

const card = (title, ...content) => h("section.card.panel", { "aria-label": title }, h("h2", title), content);

export function overviewView(signal) {
  const [tiles, others, limits, failures] = [h("div", loading()), h("div"), h("div"), h("div")];
  const [workers, spend] = [workersPart(), spendPart(signal, choose)];
  const periods = Object.entries(PERIODS).map(([value, { name }]) => h("option", { value }, name));
  const period = h("select", { "aria-label": "Period", onchange: () => choose({ period: period.value }) }, periods);
  let [chosen, polling] = [{}, null];

  function choose(changes) {
    location.replace(`#/overview?${new URLSearchParams({ ...chosen, ...changes })}`);
  }

  function watch(life, within) {
    let hasRead = false;
    async function load() {
      const since = startOf(within);
      const seen = await read("overview.get", { since });
      const failed = FAILURES.filter((status) => seen.ended[status]);
      const pages = failed.map((status) => read("sessions.list", { status, since, limit: SHOWN_FAILURES }));
      const latest = (await Promise.all(pages)).flatMap((page) => page.sessions);
      if (life.aborted) return;
      hasRead = true;
      paint(tiles, [seen.live, seen.waiting, seen.ended, since], () => tilesOf(seen, since, within));
      paint(others, [seen.waiting, seen.ended, since], () => othersOf(seen, since, within));
      paint(limits, seen.limits, limitsOf);
      paint(failures, latest, failuresOf);
      workers.show(seen);
      spend.offer(seen.labels);
    }
    poll(life, PERIOD, load, (error) => {
      if (hasRead) return;
      paint(tiles, error.message, () => problem(error));
      for (const part of [others, limits, failures]) paint(part, null, () => null);
    });
  }

  function show(_, query) {
    chosen = Object.fromEntries(query);
    period.value = Object.hasOwn(PERIODS, chosen.period) ? chosen.period : "24h";
    const within = PERIODS[period.value];
    if (polling?.within !== within) {
      polling?.life.abort();
      polling = { within, life: new AbortController() };
      watch(AbortSignal.any([signal, polling.life.signal]), within);
    }
    spend.show(within, chosen);
  }

  const head = h("header.spread", h("h1", "Overview"), period);
  const below = [limits, failures, card("Spend", spend.element), workers.element, schedulesPart(signal)];
  return { title: "Overview", element: h("div.page.overview", head, tiles, others, below), show };
}

function tilesOf({ live, waiting, ended }, since, { name }) {
  const tile = (tone, label, count = 0, filters, note) =>
    h(
      "li",
      h(
        `a.card.tile.${count ? tone.replace("blocked", "bad") : "idle"}`,
        { href: sessionsLink(filters) },
        h("span.what", icon(count || tone !== "active" ? tone : "idle"), label),
        h("strong", number(count)),
        h("span.muted", note),
      ),
    );
  return h(
    "ul.tiles",
    { "aria-label": "Sessions" },
    tile("active", "Running", waiting.running, { waits_for: "running" }, `of ${number(live)} live`),
    tile("person", "Need a person", waiting.person, { waits_for: "person" }, "to decide or answer"),
    tile("held", "At a limit", waiting.limit, { waits_for: "limit" }, "in its queue"),
    tile("blocked", "Blocked", waiting.blocked, { status: "blocked" }, "no worker can go on"),
    tile("bad", "Failed", ended.failed, { status: "failed", since }, name.toLowerCase()),
    tile("good", "Completed", ended.completed, { status: "completed", since }, name.toLowerCase()),
  );
}

function othersOf({ waiting, ended }, since, { name }) {
  const line = (title, links) => links.length > 0 && h("p", h("span.muted", title), links);
  const link = (count, text, filters) =>
    count ? h("a", { href: sessionsLink(filters) }, `${number(count)} ${text}`) : [];
  const waits = Object.entries(WAITS).flatMap(([key, text]) => link(waiting[key], text, { waits_for: key }));
  const ends = ["faulted", "orphaned", "refused", "aborted"].flatMap((status) =>
    link(ended[status], status, { status, since }),
  );
  return waits.length + ends.length > 0 && h("div.others", line("Also waiting", waits), line(name, ends));
}

function limitsOf(all) {
  const size = ({ most, seconds }) =>
    most ? `${number(most)} ${seconds ? `in ${duration(seconds * 1000)}` : "at once"}` : "slowed by its provider";
  const row = (one) =>
    h(
      "li.spread",
      h("p", h("b", capital(one.limit)), " ", h("span.muted", size(one))),
      h("a", { href: sessionsLink({ under: one.limit }) }, `${counted(one.sessions, "session")} waiting`),
    );
  return all.length > 0 && card("Limits with a queue", h("ul.lines.capped", all.map(row)));
}

function failuresOf(all) {
  const latest = all.toSorted((a, b) => Date.parse(b.started) - Date.parse(a.started)).slice(0, SHOWN_FAILURES);
  const row = (one) =>
    h(
      "li.spread",
      h("a", { href: sessionLink(one.session) }, h("b", one.name), " ", h("code.muted", one.session)),
      h("span.muted", `${capital(one.status)} `, when(one.ended), one.retried_as && ", and retried"),
      one.error && h("p.muted.cause-line", one.error.message),
    );
  return all.length > 0 && card("Latest failures", h("ul.lines", latest.map(row)));
}
