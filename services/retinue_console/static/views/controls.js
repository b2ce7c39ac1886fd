// Pause, resume, abort and retry, as far as a session's state allows them.

import { act } from "../lib/api.js";
import { fill, h, paint } from "../lib/dom.js";
import { briefOf, sessionLink } from "../lib/format.js";
import { startAgain } from "../lib/start-again.js";
import { confirm, problem } from "../lib/widgets.js";

const ABORT = "Running steps are cancelled and open requests are withdrawn, background work included.";
const STYLES = { Resume: "primary", Retry: "primary", Abort: "danger" };

/** Gives the buttons, and the place for what became of the last one pressed. */
export function controls(signal, live) {
  const session = live.id;
  const [buttons, outcome] = [h("div.actions", { tabindex: -1, role: "group", "aria-label": "Controls" }), h("div")];
  const busy = new Set(); // Each by itself, so that a pause which hangs does not hold an abort up.
  let hasRetried = false; // The button then stays, as the way to the retry whose reply was lost.

  const actions = {
    Pause: () => act("session.pause", { session }),
    Resume: () => act("session.resume", { session }),
    Abort: () => act("session.abort", { session }),
    Retry: () => ((hasRetried = true), startAgain(signal, "session.retry", { session })),
  };

  async function press(label) {
    if (busy.has(label) || (label === "Abort" && !(await isAbortMeant(live.summary)))) return;
    busy.add(label);
    fill(outcome);
    draw();
    await actions[label]().catch((error) => fill(outcome, problem(error)));
    busy.delete(label);
    draw();
    live.refresh();
  }

  function control(label) {
    const key = label === "Resume" ? "Pause" : label;
    const properties = { type: "button", "data-key": key, "aria-disabled": busy.has(label) };
    const whose = label === "Abort" ? "for-starters" : "for-operators";
    return h(`button.${whose}.${STYLES[label] ?? ""}`, { ...properties, onclick: () => press(label) }, label);
  }

  function draw() {
    if (!live.summary) return;
    const retry = !hasRetried && live.summary.retried_as;
    const labels = retry ? [] : labelsFor(live.summary);
    const hadFocus = buttons.contains(document.activeElement);
    paint(buttons, [labels, retry, ...busy], () => [
      labels.map(control),
      retry && h("a.button.primary", { href: sessionLink(retry) }, "Open its retry"),
    ]);
    // Not onto another button, which a second Enter would press.
    if (hadFocus && !buttons.contains(document.activeElement)) buttons.focus({ preventScroll: true });
  }

  live.addEventListener("change", draw, { signal });
  return [buttons, outcome];
}

function labelsFor({ status, paused, aborting, live_tasks }) {
  if (live_tasks) return aborting ? [] : [paused ? "Resume" : "Pause", "Abort"];
  return ["completed", "refused"].includes(status) ? [] : ["Retry"];
}

function isAbortMeant(summary) {
  const which = h("span.which", h("code", summary.session), summary.brief && h("span", briefOf(summary)));
  return confirm(`Abort this session of ${summary.name}?`, [which, ABORT], "Abort session");
}
