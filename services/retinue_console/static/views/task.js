// One task, beside its session's tree: what it was given, what it did, what it spent and when.

import { readExact } from "../lib/api.js";
import { fill, h, icon, paint } from "../lib/dom.js";
import { costOfPart, sessionLink, taskLink, words } from "../lib/format.js";
import { growingList } from "../lib/pages.js";
import { wordsFor } from "../lib/states.js";
import { facts, inspected, lasted, loading, pill, problem, section, spend, value, when } from "../lib/widgets.js";
import { forkForm } from "./fork.js";
import { timeline } from "./history.js";
import { logs } from "./logs.js";
import { scores } from "./receipt.js";
import { entry } from "./transcript.js";
import { reasonLine } from "./waiting.js";

const WITH_RESULTS = ["agent", "mission", "best_of", "tool"]; // Null is a result like any other for these.

export function taskPanel(signal, live, id) {
  const session = live.id;
  const [title, body] = [h("div.title", h("h2", `Task #${id}`)), h("div.stack", loading())];
  const [figures, standing, fork, given, outcome] = [h("div"), h("ul"), h("div"), h("div"), h("div")];
  const follow = (...work) => live.follow(signal, () => live.tasks.get(id).ended ?? live.pulse, ...work);

  function drawEntries({ input, question, entries }, skip) {
    const isCall = live.tasks.get(id).kind === "tool";
    if (!given.firstChild) {
      const asked = question && section("Question", value(question));
      fill(given, asked, input !== null && section(isCall ? "Arguments" : "Input", inspected(input, isCall)));
    }
    return entries.slice(skip).map(entry);
  }

  async function drawOutcome() {
    const [task] = (await readExact("task.describe", { session, ids: id })).tasks;
    const hasResult = task.result !== null || (task.status === "completed" && WITH_RESULTS.includes(task.kind));
    const warnings = task.warnings.map((text) => value(text));
    fill(
      outcome,
      task.error && problem(task.error),
      warnings.length > 0 && section("Warnings", warnings),
      hasResult && section("Result", inspected(task.result)),
      task.scores && section("Scores", scores(session, task)),
    );
  }

  function begin() {
    const transcript = growingList(follow, h("ol.transcript"), "task.transcript", { session, task: id }, drawEntries);
    const fail = (error) => fill(outcome, problem(error));
    live.follow(signal, () => live.tasks.get(id).ended, drawOutcome, fail);
    const records = section("Logs", logs(signal, live, id));
    const events = section("Timeline", timeline(follow, live, id));
    fill(body, figures, standing, fork, given, outcome, section("Transcript", transcript), records, events);
  }

  function update() {
    const task = live.tasks.get(id);
    const isAbsent = live.summary && id > live.summary.tasks;
    if (!task) return paint(body, isAbsent, () => (isAbsent ? h("p", "This session has no such task.") : loading()));
    if (!figures.parentNode) begin();
    const state = live.stateOf(task);
    paint(title, state, () => [h("h2", task.name), pill(state, wordsFor(state, task))]);
    paint(figures, [task, live.summary.unpriced], () => figuresOf(live, task));
    paint(standing, live.explanationOf(task) ?? null, (reason) => reason && reasonLine(session, reason));
    paint(fork, live.summary.live_tasks === 0, (isClosed) => isClosed && forkForm(signal, session, task));
  }

  live.addEventListener("change", update, { signal });
  update();
  const close = h("a.button.quiet", { href: sessionLink(session), "aria-label": "Close the task" }, icon("close"));
  return h("aside.card.task", { tabindex: -1, "aria-label": `Task ${id}` }, h("header.spread", title, close), body);
}

function figuresOf(live, task) {
  const parent = live.tasks.get(task.parent);
  return facts({
    Task: `${words(task.kind)} #${task.id}`,
    Step: task.step,
    Parent: parent && h("a", { href: taskLink(live.id, parent.id) }, `${parent.name} #${parent.id}`),
    Created: when(task.created),
    [task.ended ? "Took" : "Live for"]: lasted(task.created, task.ended),
    ...spend(task.usage),
    Cost: costOfPart(task.usage, live.summary.unpriced),
  });
}
