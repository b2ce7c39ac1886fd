// One session: its controls, why it stands still or how it ended, and its tree, receipt and history.

import { act } from "../lib/api.js";
import { fill, h, paint } from "../lib/dom.js";
import { number, sessionLink } from "../lib/format.js";
import { LiveSession } from "../lib/live-session.js";
import {
  button,
  confirm,
  empty,
  facts,
  lasted,
  problem,
  sessionPill,
  spend,
  tabs,
  value,
  when,
} from "../lib/widgets.js";
import { historyPart } from "./history.js";
import { receiptPart } from "./receipt.js";
import { taskPanel } from "./task.js";
import { Tree } from "./tree.js";
import { reasons, reasonsCard } from "./waiting.js";

const ABORT = "Running steps are cancelled and open requests are withdrawn, background work included.";

export function sessionView(signal, id) {
  const live = new LiveSession(signal, id);
  const tree = new Tree(signal, live);
  const [title, controls, figures] = [h("div.title"), h("div.actions"), h("div")];
  const [refusal, standing, ending, menu, content] = [h("div"), h("div"), h("div"), h("div"), h("div")];
  const aside = h("div.aside");
  let [part, panel] = [null, null];

  async function control(verb) {
    if (verb === "abort" && !(await confirm("Abort this session?", ABORT, "Abort session"))) return;
    if (controls.ariaBusy) return; // A second click on Retry would be refused as a second retry.
    controls.ariaBusy = true;
    fill(refusal);
    try {
      const reply = await act(`session.${verb}`, { session: id });
      if (verb === "retry") location.hash = sessionLink(reply.session);
    } catch (error) {
      fill(refusal, problem(error));
    }
    controls.ariaBusy = null;
    live.refresh();
  }

  function draw() {
    const { summary, error } = live;
    menu.hidden = content.hidden = !summary?.tasks;
    if (!summary) return error && paint(standing, error.message, () => absence(error));
    paint(title, [summary.name, summary.status, summary.paused], () => [
      h("h1", summary.name ?? "Refused request"),
      sessionPill(summary),
    ]);
    paint(controls, controlsOf(summary), (all) =>
      all.map(([verb, label, style]) => button(style, label, () => control(verb))),
    );
    paint(figures, summary, figuresOf);
    paint(standing, live.why && reasons(live.why), (all) => all && reasonsCard(id, all));
    if (live.result && !ending.firstChild) fill(ending, endingCard(live.result));
    part?.update?.();
    panel?.update();
  }

  function show([place, task]) {
    const name = { receipt: "Receipt", history: "History" }[place] ?? "Tasks";
    const links = { Tasks: sessionLink(id), Receipt: sessionLink(id, "receipt"), History: sessionLink(id, "history") };
    paint(menu, name, () => tabs("Session", name, links));
    if (part?.name !== name) {
      const build = { Receipt: receiptPart, History: historyPart }[name];
      part = { name, ...(build ? build(live) : { element: tree.element }) };
      fill(content, part.element);
    }
    const hadPanel = panel !== null;
    panel = place === "tasks" && Number(task) > 0 ? taskPanel(live, Number(task)) : null;
    fill(aside, panel?.element);
    tree.select(panel ? Number(task) : null);
    draw();
    if (panel) panel.element.focus({ preventScroll: true });
    else if (hadPanel) tree.focus();
  }

  function closePanel(event) {
    if (event.key === "Escape" && panel && !document.querySelector("dialog")) location.hash = sessionLink(id);
  }

  live.addEventListener("change", draw, { signal });
  document.addEventListener("keydown", closePanel, { signal });
  const crumbs = h("p.crumbs", h("a", { href: "#/sessions" }, "Sessions"), " / ", h("code", id));
  const head = h("header", crumbs, h("div.spread", title, controls));
  const body = h("div.stack", head, figures, refusal, standing, ending, menu, content);
  return { title: id, element: h("div.page.session", body, aside), show };
}

function controlsOf({ status, paused, live_tasks }) {
  if (live_tasks)
    return [paused ? ["resume", "Resume", "primary"] : ["pause", "Pause", ""], ["abort", "Abort", "danger"]];
  return ["completed", "refused"].includes(status) ? [] : [["retry", "Retry", "primary"]];
}

function figuresOf(summary) {
  return facts({
    Started: when(summary.started),
    [summary.ended ? "Took" : "Running for"]: lasted(summary.started, summary.ended),
    Tasks: summary.live_tasks
      ? `${number(summary.live_tasks)} live of ${number(summary.tasks)}`
      : number(summary.tasks),
    ...spend(summary.usage, summary.unpriced),
    "Retry of": summary.retry_of && h("a", { href: sessionLink(summary.retry_of) }, summary.retry_of),
    "Retried as": summary.retried_as && h("a", { href: sessionLink(summary.retried_as) }, summary.retried_as),
  });
}

function endingCard({ status, result, error }) {
  if (status !== "completed") return problem(error ?? { message: `The request was ${status}.` });
  return h("section.card.result", { "aria-label": "Result" }, h("h2", "Result"), h("div.scroll", value(result)));
}

function absence(error) {
  if (error.code !== "unknown_session") return problem(error);
  return h("div.card", empty("No such session yet", "If its request is still queued, it appears here when it starts."));
}
