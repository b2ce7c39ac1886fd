// Starts a fork from one task, and says beforehand what it keeps.

import { fill, h } from "../lib/dom.js";
import { startAgain } from "../lib/start-again.js";
import { problem } from "../lib/widgets.js";

const NAMED_KINDS = ["agent", "best_of", "mission", "tool"];
const ANEW = "A fork is a new session, on today's code and prompts. This one stays as it is.";
const EFFECTS = "A call that is not declared safe to repeat waits for an approval before it is made again.";
const OWN_EFFECT = "If this tool declares no effect at all, starting the fork counts as that approval.";

function choicesFor({ id, parent, kind, name, step }) {
  if (!parent) return [[{ at: id }, "Run everything again", "Keeps only the brief or the input."]];
  const before = `Keeps the tasks before #${id}, with all below them. This task and all after it run again.`;
  const redo = (work) => [
    { redo: work },
    `Redo ${work === step ? "the step " : ""}${work}`,
    `Keeps all but the work of ${work}, wherever it ran, and what came of that work.`,
  ];
  const names = new Set([step, NAMED_KINDS.includes(kind) && name].filter(Boolean));
  return [[{ at: id }, "Go on from this task", before], ...[...names].map(redo)];
}

export function forkForm(signal, session, task) {
  const choices = choicesFor(task);
  const outcome = h("div");

  async function onsubmit(event) {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = true;
    fill(outcome);
    const [cut] = choices[new FormData(form).get("cut")];
    await startAgain(signal, "session.fork", { session, ...cut }).catch((error) => fill(outcome, problem(error)));
    form.ariaBusy = null;
  }

  const choice = ([, label, kept], place) =>
    h(
      "label.cut",
      h("input", { type: "radio", name: "cut", value: place, checked: place ? null : "" }),
      h("span", label, h("span.muted", " ", kept)),
    );
  const form = h(
    "form.stack",
    { onsubmit },
    h("p.muted", ANEW),
    h("div.part", { role: "radiogroup", "aria-label": "What to run again" }, choices.map(choice)),
    h("p.muted", EFFECTS, task.kind === "tool" && ` ${OWN_EFFECT}`),
    outcome,
    h("div.actions", h("button.primary", "Start the fork")),
  );
  return h("details.fork.for-operators", h("summary", "Fork from this task"), form);
}
