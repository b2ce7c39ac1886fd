// What stands behind a result.

import { read } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dollars, number, requestLink, sessionLink, taskLink, words } from "../lib/format.js";
import { problem, section, table, value, when } from "../lib/widgets.js";

const SHOWN_ROWS = 200;
const SHOWN_TASKS = 8;

export function receiptPart(live) {
  const element = h("div.card.padded.stack.receipt");
  let readAt = null;

  // It is costly for a large session, so it is read when opened and when the session ends.
  async function update() {
    const moment = live.summary && `${live.summary.status} ${live.summary.live_tasks > 0}`;
    if (moment === readAt) return;
    readAt = moment;
    try {
      fill(element, parts(await read("session.receipt", { session: live.id })));
    } catch (error) {
      readAt = null;
      fill(element, problem(error));
    }
  }

  return { element, update };
}

export function scores(session, bestOf) {
  const ranked = Object.entries(bestOf.scores).sort(([, a], [, b]) => b - a);
  return table(
    ["Candidate", "Score"],
    ranked.map(([task, score]) => [toTask(session, task), score]),
  );
}

const toTask = (session, task) => h("a", { href: taskLink(session, task) }, `#${task}`);

const origin = ({ reused, session }) =>
  reused && h("span.muted", " reused from ", h("a", { href: sessionLink(session) }, session));

function listed(title, headings, items, cells) {
  const rest = items.length - SHOWN_ROWS;
  const more = rest > 0 && h("p.muted", `And ${number(rest)} more, which `, h("code", "retinue receipt"), " lists.");
  return items.length > 0 && section(title, table(headings, items.slice(0, SHOWN_ROWS).map(cells)), more);
}

function parts(receipt) {
  const decision = (one) => [
    [h("a", { href: requestLink(one.id) }, `${words(one.kind)}: ${one.name}`), origin(one)],
    [one.decision ?? one.closure, one.edited && ", edited"],
    one.by,
    when(one.at),
    one.note,
  ];
  const cited = (one) => [
    one.source_id,
    one.revision,
    h("code", { title: one.digest }, one.digest.slice(0, 12)),
    [
      one.tasks.slice(0, SHOWN_TASKS).map((task) => [toTask(one.session, task), " "]),
      one.tasks.length > SHOWN_TASKS && "…",
      origin(one),
    ],
  ];
  const spent = ([name, usage]) => [
    name,
    ...[usage.requests, usage.tool_calls, usage.input_tokens, usage.output_tokens].map(number),
    dollars(usage.cost_usd),
  ];
  const contest = (one) => section([`Best of ${one.name}`, origin(one)], scores(one.session, one));
  const spendHeadings = ["Agent", "Model requests", "Tool calls", "Tokens in", "Tokens out", "Cost"];
  return [
    receipt.input !== null && section("Input", value(receipt.input)),
    listed("Decisions", ["Request", "Decision", "By", "When", "Note"], receipt.decisions, decision),
    listed("Evidence", ["Source", "Revision", "Digest", "Cited by"], receipt.evidence, cited),
    receipt.best_of.slice(0, SHOWN_ROWS).map(contest),
    listed("Spend", spendHeadings, Object.entries(receipt.spend), spent),
    receipt.summary.unpriced?.length > 0 &&
      h("p.muted", `Not in the cost, for want of a price: ${receipt.summary.unpriced.join(", ")}.`),
    receipt.definitions && section("Definitions", h("code", `sha256:${receipt.definitions}`)),
  ];
}
