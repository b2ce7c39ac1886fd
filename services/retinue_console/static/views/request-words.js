// A request and its decision in a person's words.

import { h, icon, isObject } from "../lib/dom.js";
import { counted, duration, number, requestLink } from "../lib/format.js";
import { isFile } from "../lib/schemas.js";
import { downloads, longText, when } from "../lib/widgets.js";

const SHOWN_PARTS = 100;
const DEEPEST = 3;
const KINDS = { approval: "Approval", question: "Question", unknown_outcome: "Unknown outcome", budget: "Limit" };
export const SPENT = {
  max_requests: "model request",
  max_tool_calls: "tool call",
  max_input_tokens: "input token",
  max_output_tokens: "output token",
  max_total_tokens: "token",
};

/** Only the gate of a call that may have taken effect has a question. */
export const isRepeat = ({ kind, tool, question }) => Boolean(kind === "approval" && tool && question);
export const kindOf = (request) => (isRepeat(request) ? "Repeat" : KINDS[request.kind]);
export const listed = (names) => new Intl.ListFormat("en", { type: "disjunction" }).format(names);

export function headline(request) {
  const { kind, tool, name, path } = request;
  const asker = path.at(-1) ?? "A mission";
  if (kind === "question") return `${asker} has a question`;
  if (kind === "unknown_outcome") return `Did ${tool} take effect?`;
  if (kind === "budget") return `${asker} has reached a limit`;
  if (tool) return `${asker} asks to run ${tool}${isRepeat(request) ? " again" : ""}`;
  return name ? `The step ${name} needs approval` : "A step needs approval";
}

/** One line, which tells a request from others of its kind. */
export function gist({ kind, tool, args, question }) {
  if (kind === "budget") return "It cannot go on until somebody grants more.";
  const said = (value) => (typeof value === "string" ? value : isFile(value) ? value.name : JSON.stringify(value));
  const pairs = Object.entries(tool ? (args ?? {}) : {}).map(([name, value]) => `${name} ${said(value).slice(0, 60)}`);
  return (tool ? pairs.join(" · ") : (question ?? "")).slice(0, 200);
}

function amount(limit, exact) {
  const size = parseFloat(exact.rawJSON ?? exact); // A grant of time comes back as it was sent, as in "90s".
  if (limit === "timeout") return duration(size * 1000).replace(".0s", "s");
  return limit === "max_cost_usd" ? `$${size < 1000 ? size : number(size)}` : counted(size, SPENT[limit]);
}

export function reached({ name, cap }) {
  const what = { timeout: "time", max_cost_usd: "money" }[name] ?? `${SPENT[name]}s`;
  return `It needs more ${what} to go on.${cap === null ? "" : ` Its limit is ${amount(name, cap)}.`}`;
}

function shown(value, depth) {
  if (value === undefined || value === null) return h("span.muted", value === null ? "none" : "left out");
  if (typeof value === "boolean") return value ? "yes" : "no";
  const parts = (isObject(value) || Array.isArray(value)) && Object.keys(value).length;
  if (value === "" || parts === 0) return h("span.muted", "empty");
  if (typeof value === "string") return longText("div.prose", value);
  if (!parts) return JSON.stringify(value);
  if (parts > SHOWN_PARTS || depth > DEEPEST) return longText("pre", JSON.stringify(value, null, 2));
  if (isObject(value)) return rows(value, value, depth);
  return h("ol.items", value.map((one) => h("li", shown(one, depth + 1))));
}

function rows(now, before, depth) {
  const [is, was] = [now, before].map((one) => new Map(Object.entries(one)));
  const row = (name) => {
    const isSame = JSON.stringify(is.get(name)) === JSON.stringify(was.get(name));
    const earlier = !isSame && h("div.was", "Asked for: ", h("del", shown(was.get(name), depth + 1)));
    return [h("dt", name), h(isSame ? "dd" : "dd.changed", shown(is.get(name), depth + 1), earlier)];
  };
  return h("dl.fields", [...new Set([...is.keys(), ...was.keys()])].map(row));
}

/** All of a call's arguments, under their own names, with what they were if a person has changed them. */
export function argumentsOf(now, before = now) {
  if (!isObject(now) || !isObject(before)) return h("div.stack", shown(now, 0), downloads(now));
  if (!Object.keys({ ...now, ...before }).length) return h("p.muted", "It takes no arguments.");
  return h("div.stack", rows(now, before, 0), downloads(now));
}

function done({ kind, decision, edited, granted, passed_to: others }) {
  if (others) return `Passed on to ${listed(others)}`;
  return {
    approve: kind === "budget" ? `Granted ${granted ?? ""} more` : edited ? "Approved with edits" : "Approved",
    reject: kind === "question" ? "Declined" : "Rejected",
    answer: "Answered",
    done: "Marked as done",
    retry: "Sent to run again",
    fail: "Marked as failed",
  }[decision];
}

const UNDECIDED = {
  expired: ["Expired", "Nobody decided in time."],
  withdrawn: ["Withdrawn", "The work no longer waits for it."],
};

/** The reply of `inbox.get` for a settled request, in the shape of a receipt's line. */
export function settlement({ request: { kind }, status, closed, decision, limit }) {
  const more = limit && (decision?.args?.[limit.name] ?? limit.cap);
  const granted = more ? amount(limit.name, more) : null;
  return { ...decision, kind, closure: status, at: closed, edited: Boolean(decision?.args), granted };
}

/** How a request was settled, from a line of a receipt. */
export function verdict(line) {
  const { decision, closure, by, at, note, passed_to: others, next_request: next } = line;
  const [what, why] = decision ? [`${done(line)} by ${by}`] : UNDECIDED[closure];
  const tone = !decision ? "stopped" : ["reject", "fail"].includes(decision) ? "bad" : others ? "person" : "good";
  const said = [
    h("p", h("strong", what), " ", when(at)),
    why && h("p", why),
    note && h("q.prose", note),
    next && h("p", "The call runs only if they approve it. ", h("a", { href: requestLink(next) }, "See their request")),
  ];
  return h(`div.verdict.${tone}`, { role: "status" }, icon(tone), h("div", said));
}
