// The live workers: how busy each is, what it can run, and whether it is stuck.

import { h, paint } from "../lib/dom.js";
import { capital, counted, number, taskLink } from "../lib/format.js";
import { pill, problem } from "../lib/widgets.js";

const NAMED = 6;
const STATES = {
  stuck: ["blocked", "stuck", "One task's code holds it up, so it takes no new work."],
  stalled: ["blocked", "stuck", "Its whole process stands still, so it takes no new work."],
  draining: ["aborted", "stopping", "It finishes what it has, and takes no new work."],
  quarantine: ["limit", "quarantine", "It runs only tasks that may have crashed another worker."],
};

export function workersPart() {
  const [list, names] = [h("div"), h("p.muted")];
  const deployed = h("details", h("summary", "The deployed code"), names);
  const element = h("section.card.panel", { "aria-label": "Workers", hidden: "" }, h("h2", "Workers"), list, deployed);

  function show({ workers, code }) {
    [element.hidden, deployed.hidden] = [false, !code.length];
    paint(names, code, () => code.length > 0 && `${capital(code.join(", "))}.`);
    paint(list, [workers, code], () =>
      workers.length
        ? h(
            "ul.lines",
            workers.map((one) => row(one, code)),
          )
        : problem({ message: "No worker is alive, so nothing runs. Work waits until one starts." }),
    );
  }

  return { element, show };
}

function row({ worker, instance, state, busy, slots, tasks, lacks }, code) {
  const [status, word, meaning] =
    STATES[state] ?? (busy ? ["running", busy < slots ? "working" : "full"] : ["completed", "idle"]);
  const load = slots
    ? `${number(busy)} of ${counted(slots, "slot")} busy`
    : busy > 0 && `Holds ${counted(busy, "task")}`;
  const held = tasks.map(({ session, task }) =>
    h("a", { href: taskLink(session, task) }, `Task ${task} of ${session}`),
  );
  return h(
    "li.worker",
    h("div.title", pill(status, word), h("b", "Worker ", worker.slice(0, 8)), h("code.muted", instance)),
    h("p.load", slots > 0 && h("meter", { max: slots, value: busy, "aria-hidden": true }), load),
    h("p.muted.wide", meaning, " ", state !== "quarantine" && state !== "draining" && ability(code, lacks)),
    state === "stuck" && h("p.actions.wide", held),
  );
}

function ability(code, lacks) {
  const some = (all) => all.slice(0, NAMED).join(", ") + (all.length > NAMED ? ` and ${all.length - NAMED} more` : "");
  const lacking = new Set(lacks);
  const has = code.filter((_, place) => !lacking.has(place));
  if (!lacks.length) return "It has all the deployed code.";
  if (!has.length) return h("span.lacks", "It has none of the deployed code, and runs only what needs none.");
  if (has.length < lacks.length) return h("span.lacks", `Of the deployed code, it has only ${some(has)}.`);
  return h("span.lacks", `It has the deployed code, but for ${some(lacks.map((place) => code[place]))}.`);
}
