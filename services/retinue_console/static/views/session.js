// One session: its controls, why it stands still or how it ended, and its tree, receipt, history and logs.

import { fill, h, paint } from "../lib/dom.js";
import { briefOf, number, sessionLink, sessionsLink } from "../lib/format.js";
import { LiveSession } from "../lib/live-session.js";
import { empty, facts, inspected, lasted, loading, problem, sessionPill, spend, tabs, when } from "../lib/widgets.js";
import { controls } from "./controls.js";
import { historyPart } from "./history.js";
import { logsPart } from "./logs.js";
import { receiptPart } from "./receipt.js";
import { taskPanel } from "./task.js";
import { Tree } from "./tree.js";
import { reasons, reasonsCard } from "./waiting.js";

const PARTS = { receipt: ["Receipt", receiptPart], history: ["History", historyPart], logs: ["Logs", logsPart] };

export function sessionView(signal, id) {
  const live = new LiveSession(signal, id);
  const tree = new Tree(signal, live);
  const [buttons, outcome] = controls(signal, live);
  const [title, brief, figures] = [h("div.title"), h("p.brief"), h("div")];
  const [standing, ending, menu, content, aside] = [h("div"), h("div"), h("div"), h("div"), h("div.aside")];
  let [partName, partLife, panelLife] = [null, null, null];
  const within = (life) => AbortSignal.any([signal, life.signal]);

  function draw() {
    const { summary, error } = live;
    menu.hidden = content.hidden = !summary?.tasks;
    if (!summary) return paint(standing, [error?.message], () => (error ? absence(error) : loading()));
    paint(title, summary, () => [h("h1", summary.name ?? "Refused request"), sessionPill(summary)]);
    paint(brief, briefOf(summary), (text) => text);
    paint(figures, summary, figuresOf);
    paint(standing, live.why && reasons(live.why, summary), (all) => all && reasonsCard(id, all));
    if (live.result && !ending.firstChild) fill(ending, endingCard(live.result));
  }

  function show([place, task]) {
    const [name, build] = Object.hasOwn(PARTS, place) ? PARTS[place] : ["Tasks", () => tree.element];
    const links = Object.entries(PARTS).map(([part, [label]]) => [label, sessionLink(id, part)]);
    paint(menu, name, () => tabs("Session", name, { Tasks: sessionLink(id), ...Object.fromEntries(links) }));
    if (partName !== name) {
      partLife?.abort();
      [partName, partLife] = [name, new AbortController()];
      fill(content, build(within(partLife), live));
    }
    const hadPanel = panelLife !== null;
    const chosen = place === "tasks" && /^[1-9]\d*$/.test(task) ? Number(task) : null;
    panelLife?.abort();
    panelLife = chosen && new AbortController();
    live.opened = chosen;
    fill(aside, chosen && taskPanel(within(panelLife), live, chosen));
    tree.select(chosen);
    draw();
    if (chosen) aside.firstChild.focus({ preventScroll: true });
    else if (hadPanel) tree.focus();
    if (chosen && !content.checkVisibility()) scrollTo(0, 0); // The panel has taken the tree's place.
  }

  function closePanel(event) {
    if (event.key === "Escape" && panelLife && !document.querySelector("dialog")) location.hash = sessionLink(id);
  }

  live.addEventListener("change", draw, { signal });
  document.addEventListener("keydown", closePanel, { signal });
  const crumbs = h("p.crumbs", h("a", { href: "#/sessions" }, "Sessions"), " / ", h("code", id));
  const head = h("header", crumbs, h("div.spread", title, buttons), brief);
  const body = h("div.stack", head, figures, outcome, standing, ending, menu, content);
  return { title: id, element: h("div.page.session", body, aside), show };
}

function figuresOf(summary) {
  const other = (session) => session && h("a", { href: sessionLink(session) }, session);
  const alike = (filter, text) => text && h("a", { href: sessionsLink({ [filter]: text }) }, text);
  const labels = Object.entries(summary.labels).map((label) => alike("label", label.join("=")));
  return facts({
    Started: [when(summary.started), summary.started_by && ` by ${summary.started_by}`],
    [summary.ended ? "Took" : "Live for"]: lasted(summary.started, summary.ended),
    Tasks: summary.live_tasks
      ? `${number(summary.live_tasks)} live of ${number(summary.tasks)}`
      : number(summary.tasks),
    ...spend(summary.usage, summary.unpriced),
    Thread: alike("thread", summary.thread),
    Labels: labels.length > 0 && h("span.title", labels),
    "Retry of": other(summary.retry_of),
    "Retried as": other(summary.retried_as),
    "Fork of": other(summary.fork_of),
  });
}

function endingCard({ status, result, error }) {
  if (status !== "completed") return problem(error ?? { message: `The request was ${status}.` });
  return h("section.card.result", { "aria-label": "Result" }, h("h2", "Result"), inspected(result));
}

function absence(error) {
  if (error.code !== "unknown_session") return problem(error);
  return h("div.card", empty("No such session yet", "If its request is still queued, it appears here when it starts."));
}
