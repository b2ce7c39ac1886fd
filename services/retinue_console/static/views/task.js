// One task, beside its session's tree: what it was given, what it did, what it spent and when.

import { read } from "../lib/api.js";
import { fill, h, icon, paint } from "../lib/dom.js";
import { sessionLink, taskLink, words } from "../lib/format.js";
import { growingList } from "../lib/pages.js";
import { facts, lasted, pill, problem, section, spend, value, when } from "../lib/widgets.js";
import { timeline } from "./history.js";
import { scores } from "./receipt.js";
import { entry } from "./transcript.js";
import { reasonLine } from "./waiting.js";

export function taskPanel(live, id) {
  const session = live.id;
  const [title, figures, standing, given, outcome] = [h("div.title"), h("div"), h("ul"), h("div"), h("div")];
  const events = timeline(live, id);
  const transcript = growingList(h("ol.transcript"), "task.transcript", { session, task: id }, drawEntries);
  const turns = section("Transcript", transcript.element);
  let known = null;

  function drawEntries({ input, question, entries }, skip) {
    const isCall = live.tasks.get(id).kind === "tool";
    if (!given.firstChild) {
      const asked = question && section("Question", value(question));
      fill(given, asked, input !== null && section(isCall ? "Arguments" : "Input", value(input, isCall)));
    }
    return entries.slice(skip).map(entry);
  }

  async function drawOutcome() {
    const [task] = (await read("task.describe", { session, ids: id })).tasks;
    const result = task.result !== null && section("Result", value(task.result));
    const warnings =
      task.warnings.length > 0 &&
      section(
        "Warnings",
        task.warnings.map((text) => value(text)),
      );
    const ranking = task.scores && section("Scores", scores(session, task));
    fill(outcome, task.error && problem(task.error), warnings, result, ranking);
  }

  function update() {
    const task = live.tasks.get(id);
    if (!task) return live.summary && id > live.summary.tasks && fill(title, h("h2", `There is no task ${id}`));
    const [status, state] = live.stateOf(task);
    paint(title, state, () => [h("h2", task.name), pill(status, words(state))]);
    paint(figures, task, () => figuresOf(live, task));
    paint(standing, live.explanationOf(task) ?? null, (reason) => reason && reasonLine(session, reason));
    if (task === known) return;
    known = task;
    transcript.update();
    events.update();
    if (task.ended) drawOutcome().catch((error) => fill(outcome, problem(error)));
  }

  const close = h("a.button.quiet", { href: sessionLink(session), "aria-label": "Close the task" }, icon("close"));
  const body = h("div.stack", figures, standing, given, outcome, turns, section("Timeline", events.element));
  const element = h(
    "aside.card.task",
    { tabindex: -1, "aria-label": `Task ${id}` },
    h("header.spread", title, close),
    body,
  );
  return { element, update };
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
  });
}
