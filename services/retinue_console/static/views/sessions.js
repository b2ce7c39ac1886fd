// Sessions, newest first.

import { read } from "../lib/api.js";
import { h, paint } from "../lib/dom.js";
import { briefOf, compact, cost, counted, number, sessionLink, sessionsLink } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { empty, lasted, loading, pill, problem, sessionPill, stateIcon, table, when } from "../lib/widgets.js";
import { filterBar, filtersOf, requestFor } from "./filters.js";

const PERIOD = 2000;
const COUNTED_BLOCKED = 20;
const HEADINGS = ["Session", "Status", "Started", "Took", "Tasks", "Tokens", "Cost"];
const KIN = { retry_of: "Retry of", retried_as: "Retried as", fork_of: "Fork of" };

export function sessionsView(signal) {
  const [alarm, list, pager] = [h("div"), h("div.card.sessions", { tabindex: -1 }), h("div.actions.pager")];
  const found = h("p.muted", { role: "status" });
  const bar = filterBar(signal, follow);
  let [filters, before, page, blocked, failure] = [null, null, null, null, null];
  let [reading, needYou] = [null, new Set()];

  function draw() {
    const sessions = page?.sessions.map((one) => ({ ...one, needsYou: needYou.has(one.session) }));
    paint(list, [sessions, failure?.message, filters], () => {
      if (!page) return failure ? problem(failure) : loading();
      return sessions.length ? table(HEADINGS, sessions.map(row)) : nothing(filters, before);
    });
    paint(found, page ? `${counted(sessions.length, "session")}${page.cursor ? ", and older ones" : ""}` : "", String);
    paint(pager, [filters, before, page?.cursor], () => [
      before && h("a.button", { href: sessionsLink(filters) }, "Newest"),
      page?.cursor && h("a.button", { href: sessionsLink({ ...filters, before: page.cursor }) }, "Older"),
    ]);
    const count = filters.status === "blocked" ? 0 : blocked?.sessions.length;
    paint(alarm, [count, Boolean(blocked?.cursor)], ([, hasMore]) => count > 0 && blockedNotice(count, hasMore));
  }

  function follow(query) {
    const asked = [filtersOf(query), query.get("before")];
    bar.show(asked[0]);
    if (JSON.stringify(asked) === JSON.stringify([filters, before])) return;
    if (asked[1] !== before) scrollTo(0, 0);
    if (pager.contains(document.activeElement)) list.focus({ preventScroll: true }); // Its links are about to go.
    reading?.abort();
    [filters, before, page, failure, reading] = [...asked, null, null, new AbortController()];
    const life = AbortSignal.any([signal, reading.signal]);
    async function load() {
      const pages = await Promise.all([
        read("sessions.list", { ...requestFor(filters), before }),
        read("sessions.list", { status: "blocked", limit: COUNTED_BLOCKED }),
      ]);
      if (life.aborted) return;
      [page, blocked] = pages;
      draw();
    }
    poll(life, PERIOD, load, (error) => ((failure = error), draw()));
    draw();
  }

  function showInbox({ requests }) {
    needYou = new Set(requests.map((request) => request.session));
    draw();
  }

  const element = h("div.page", h("header.spread", h("h1", "Sessions"), found), alarm, bar.elements, list, pager);
  return { title: "Sessions", element, show: (_, query) => follow(query), showInbox };
}

function row(one) {
  const kin = ([field, how]) =>
    one[field] && h("span", `${how} `, h("a", { href: sessionLink(one[field]) }, one[field]));
  const labels = Object.entries(one.labels).map((label) => h("span", label.join("=")));
  const isPlain = one.status === "live" && !(one.blocked || one.paused || one.aborting);
  return [
    [
      h(
        "a.subject",
        { href: sessionLink(one.session) },
        h("strong", one.name ?? "Refused request"),
        h("code", one.session),
      ),
      one.brief && h("p.line", briefOf(one)),
      one.error && one.status !== "aborted" && h("p.line.bad", one.error.message),
      h("p.times", Object.entries(KIN).map(kin), labels),
    ],
    h("div.pills", !(one.needsYou && isPlain) && sessionPill(one), one.needsYou && pill("person", "needs you")),
    when(one.started),
    lasted(one.started, one.ended),
    [one.live_tasks > 0 && h("span.muted", `${number(one.live_tasks)} live of `), number(one.tasks)],
    compact(one.usage.total_tokens),
    cost(one.usage.cost_usd, one.unpriced),
  ];
}

function blockedNotice(count, hasMore) {
  const some = `${hasMore ? "Over " : ""}${counted(count, "session")} ${count === 1 ? "is" : "are"} blocked`;
  const link = h("a", { href: sessionsLink({ status: "blocked" }) }, some);
  return h("p.problem", stateIcon("blocked"), h("span", link, ": no live worker has code that can go on."));
}

function nothing({ status, ...others }, before) {
  if (before) return empty("No older sessions", "Go back to the newest.");
  if (Object.keys(others).length) {
    const clear = h("a", { href: sessionsLink({}) }, "Clear the filters");
    return empty("No session matches", "Words and names must be whole. ", clear);
  }
  if (status) return empty(`No ${status} sessions`, "Choose another status above.");
  return empty("No sessions yet", h("a", { href: "#/start" }, "Start an agent or a mission"), ".");
}
