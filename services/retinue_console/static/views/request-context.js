// What a request's session adds to its card: why the request was made, and what became of its call.

import { parse, read, readExact } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { downloads, longText, section, value } from "../lib/widgets.js";
import { argumentsOf } from "./request-words.js";

const describe = async (session, id, results = false) =>
  (await readExact("task.describe", { session, ids: id, results })).tasks[0];

/** Whether this call of a model is the one that the request is about. */
function isBehind({ request, asked_args: asked }, call) {
  try {
    const [args, wanted] = [call.arguments, JSON.stringify(asked ?? request.args ?? {})].map(parse);
    if (!request.tool) return Object.values(args).includes(request.question);
    const agrees = ([name, one]) => JSON.stringify(one) === JSON.stringify(wanted[name]);
    return call.name === request.tool && Object.entries(args).every(agrees);
  } catch {
    return false;
  }
}

/** The brief, and the agent's last words before it asked. Once a request is settled, the agent goes on talking. */
async function story(details, task) {
  let [page, input, latest, behind] = [{}, null, null, undefined];
  do {
    page = await read("task.transcript", { session: details.request.session, task, after: page.cursor });
    input ??= page.input;
    for (const { label, value: turn } of page.entries) {
      if (label !== "turn" || turn?.type !== "reply") continue;
      latest = turn.text || latest;
      if (turn.tool_calls?.some((call) => isBehind(details, call))) behind = latest;
    }
  } while (page.cursor);
  return { input, words: behind === undefined && details.status === "open" ? latest : behind };
}

export async function background(details) {
  const { session, task } = details.request;
  const [summary, own] = await Promise.all([read("session.describe", { session }), describe(session, task)]);
  let asker = own;
  while (asker.parent && !["agent", "mission"].includes(asker.kind)) asker = await describe(session, asker.parent);
  const { input, words } = await story(details, asker.id);
  const { task: text, files, ...rest } = asker.kind === "agent" ? input : {};
  const more = asker.kind === "agent" ? rest : input;
  const brief = [
    text && longText("div.prose", text),
    Object.keys(more ?? {}).length > 0 && argumentsOf(more),
    downloads(files),
  ].filter(Boolean);
  return [
    brief.length > 0 && section(text ? `What ${asker.name} was asked to do` : `What ${asker.name} was given`, brief),
    words && section("What it said last", longText("div.prose.quoted", words)),
    Object.keys(summary.labels ?? {}).length > 0 && section("Labels", argumentsOf(summary.labels)),
    summary.started_by && h("p.muted", `${summary.started_by} started this work.`),
  ];
}

/** {content, isFinal} for a settled request about a call. */
export async function aftermath({ request, decision }) {
  const said = (text, isFinal, ...more) => ({ content: section("What ran", h("p", text), more), isFinal });
  if (!["approve", "retry"].includes(decision?.decision)) {
    return said(request.kind === "approval" ? "The call did not run." : "The call was not run again.", true);
  }
  const call = await describe(request.session, (await describe(request.session, request.task)).parent, true);
  if (!call.ended) return said(call.status === "running" ? "The call is running." : "The call has no result yet.");
  if (call.status !== "completed") {
    const what = call.attempts ? "The call began, and did not complete." : "The call did not run.";
    return said(what, true, call.error && longText("div.prose.quoted", call.error.message));
  }
  const result = call.result !== null && value(call.result);
  return said(`${request.tool} ran with the arguments above${result ? ", and gave:" : "."}`, true, result);
}
