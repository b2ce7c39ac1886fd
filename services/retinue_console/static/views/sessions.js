// Sessions, newest first.

import { read } from "../lib/api.js";
import { h, paint } from "../lib/dom.js";
import { capital, compact, cost, number, sessionLink } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { empty, lasted, pill, problem, sessionPill, table, tabs, when } from "../lib/widgets.js";

const PERIOD = 2000;
const STATUSES = ["live", "completed", "failed", "aborted", "faulted", "orphaned", "refused"];
const HEADINGS = ["Session", "Status", "Started", "Took", "Tasks", "Tokens", "Cost"];

function link(status, before) {
  return `#/sessions?${new URLSearchParams({ ...(status && { status }), ...(before && { before }) })}`;
}

export function sessionsView(signal, query) {
  const [status, before] = [query.get("status"), query.get("before")];
  const list = h("div.card.sessions");
  const pager = h("div.actions.pager");
  let page = null;
  let needYou = new Set();

  function draw() {
    if (!page) return;
    const sessions = page.sessions.map((one) => ({ ...one, needsYou: needYou.has(one.session) }));
    paint(list, sessions, () => (sessions.length ? table(HEADINGS, sessions.map(row)) : nothing(status)));
    paint(pager, page.cursor, (cursor) => [
      before && h("a.button", { href: link(status) }, "Newest"),
      cursor && h("a.button", { href: link(status, cursor) }, "Older"),
    ]);
  }

  async function load() {
    page = await read("sessions.list", { status, before });
    draw();
  }

  function showInbox({ requests }) {
    needYou = new Set(requests.map((request) => request.session));
    draw();
  }

  poll(signal, PERIOD, load, (error) => page || paint(list, error.message, () => problem(error)));
  const filters = { All: link(), ...Object.fromEntries(STATUSES.map((one) => [capital(one), link(one)])) };
  const head = [h("h1", "Sessions"), tabs("Status", status ? capital(status) : "All", filters)];
  return { title: "Sessions", element: h("div.page", head, list, pager), showInbox };
}

function row(one) {
  return [
    h("a", { href: sessionLink(one.session) }, h("strong", one.name ?? "Refused request"), h("code", one.session)),
    one.needsYou ? pill("person", "needs you") : sessionPill(one),
    when(one.started),
    lasted(one.started, one.ended),
    [one.live_tasks > 0 && h("span.muted", `${number(one.live_tasks)} live of `), number(one.tasks)],
    compact(one.usage.total_tokens),
    cost(one.usage.cost_usd, one.unpriced),
  ];
}

function nothing(status) {
  if (status) return empty(`No ${status} sessions`, "Choose another status above.");
  return empty("No sessions yet", "Start one with ", h("code", "retinue delegate AGENT TASK"), ".");
}
