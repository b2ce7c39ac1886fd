// What stands behind a result.

import { readExact } from "../lib/api.js";
import { h, paint } from "../lib/dom.js";
import { numberOf } from "../lib/exact-json.js";
import { costOfPart, number, requestLink, sessionLink, taskLink, words } from "../lib/format.js";
import { inspected, loading, problem, section, table, when } from "../lib/widgets.js";

const SHOWN_ROWS = 200;
const SHOWN_TASKS = 8;
const REST = 2000;

export function receiptPart(signal, live) {
  const [notice, lineage, input, rest] = [h("div", loading()), h("div"), h("div"), h("div.stack")];
  let [version, takenAt] = [null, 0];

  // It is costly for a large session, so it is read only once the session has moved, and not at each move.
  function moved() {
    if (live.summary && (!live.summary.live_tasks || Date.now() - takenAt >= REST)) {
      const now = JSON.stringify(live.summary);
      if (now !== version) [version, takenAt] = [now, Date.now()];
    }
    return version;
  }

  async function load() {
    const receipt = await readExact("session.receipt", { session: live.id });
    const { fork_of: forked, retry_of: retried, live_tasks: liveTasks } = receipt.summary;
    paint(notice, liveTasks > 0, (isLive) => isLive && h("p.muted", "So far. It grows as the session goes on."));
    paint(lineage, [forked, retried, receipt.reused], () => (forked || retried) && reuse(receipt));
    paint(input, receipt.input, (given) => given !== null && section("Input", inspected(given)));
    paint(rest, receipt, parts);
  }

  live.follow(signal, moved, load, (error) => paint(notice, error.message, () => problem(error)));
  return h("div.card.padded.stack.receipt", notice, input, lineage, rest);
}

export function scores(session, bestOf) {
  const ranked = Object.entries(bestOf.scores).sort(([, a], [, b]) => numberOf(b) - numberOf(a));
  return table(
    ["Candidate", "Score"],
    ranked.map(([task, score]) => [toTask(session, task), numberOf(score)]),
  );
}

const toTask = (session, task) => h("a", { href: taskLink(session, task) }, `#${task}`);

const toSession = (session) => h("a", { href: sessionLink(session) }, session);
const origin = ({ reused, session }) => reused && h("span.muted", " reused from ", toSession(session));

const listed = (title, headings, items, cells) => items.length > 0 && section(title, rows(headings, items, cells));

function rows(headings, items, cells) {
  const rest = items.length - SHOWN_ROWS;
  const more = rest > 0 && h("p.muted", `And ${number(rest)} more, which `, h("code", "retinue receipt"), " lists.");
  return [table(headings, items.slice(0, SHOWN_ROWS).map(cells)), more];
}

function reuse({ summary, reused, definitions }) {
  const work = (one) => [
    [`${words(one.kind)} ${one.name} `, toTask(one.session, one.task)],
    toSession(one.session),
    one.is_whole ? "Its result" : "Its earlier steps",
    one.definitions === definitions ? "The same" : ["Others, ", h("code", one.definitions.slice(0, 12))],
  ];
  const kin = [`This is a ${summary.fork_of ? "fork" : "retry"} of `, toSession(summary.fork_of ?? summary.retry_of)];
  return section(
    "Reused work",
    h("p", kin, reused.length ? ". It took this work over, and did not do it again." : ". It has taken no work over."),
    reused.length > 0 && rows(["Task", "Done in", "Kept", "Definitions"], reused, work),
  );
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
    costOfPart(usage, receipt.summary.unpriced),
  ];
  const contest = (one) => section([`Best of ${one.name}`, origin(one)], scores(one.session, one));
  const spendHeadings = ["Agent", "Model requests", "Tool calls", "Tokens in", "Tokens out", "Cost"];
  return [
    listed("Decisions", ["Request", "Decision", "By", "When", "Note"], receipt.decisions, decision),
    listed("Evidence", ["Source", "Revision", "Digest", "Cited by"], receipt.evidence, cited),
    receipt.best_of.slice(0, SHOWN_ROWS).map(contest),
    listed("Spend", spendHeadings, Object.entries(receipt.spend), spent),
    receipt.summary.unpriced?.length > 0 &&
      h("p.muted", `Not in the cost, for want of a price: ${receipt.summary.unpriced.join(", ")}.`),
    receipt.definitions && section("Definitions", h("code", `sha256:${receipt.definitions}`)),
  ];
}
