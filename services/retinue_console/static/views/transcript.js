// The entries of a transcript: a model's turns, and the recorded steps of an agent in Python.

import { h } from "../lib/dom.js";
import { parseExact } from "../lib/exact-json.js";
import { downloads, longText, problem, value } from "../lib/widgets.js";

export function entry({ label, value: content, error }) {
  const turn = (label === "turn" || label.startsWith("compaction")) && TURNS[content?.type];
  if (turn) return turn(content);
  return block("step", [h("code", label)], error ? problem(error) : value(content));
}

const TURNS = {
  user: ({ parts, files }) =>
    block(
      "user",
      "To the model",
      parts.map((part) => longText("div.prose", part)),
      downloads(files),
    ),
  reply: ({ text, tool_calls: calls = [], pieces = [] }) =>
    block(
      "reply",
      "Model",
      pieces.map(({ thinking }) => thinking && h("details", h("summary", "Thinking"), longText("div.prose", thinking))),
      text && longText("div.prose", text),
      calls.map((call) => h("div.call", h("p", "Calls ", h("code", call.name)), maybeJson(call.arguments, true))),
    ),
  result: ({ name, content, is_error: isError, files }) =>
    block(
      isError ? "answer.bad" : "answer",
      [isError ? "Error from " : "Result of ", h("code", name)],
      maybeJson(content),
      downloads(files),
    ),
  summary: ({ text, covers }) =>
    block("user", `This summary now stands for the first ${covers} turns but the brief`, longText("div.prose", text)),
  cut: ({ most_bytes: most }) =>
    block(
      "step",
      "Cut to fit the model's window",
      h(
        "p",
        Object.entries(most).map(([at, bytes]) => `Turn ${Number(at) + 1} to ${bytes} bytes. `),
      ),
    ),
  overflow: ({ model, window: tokens }) =>
    block(
      "step",
      "Too long",
      h("p", `${model} refused the request as too long.`, tokens && ` It takes ${tokens} tokens.`),
    ),
};

const block = (style, who, ...content) => h(`li.entry.${style}`, h("p.who", who), content);

/** What a model writes may not be JSON, and a result may be plain text. */
function maybeJson(text, exact = false) {
  try {
    return value(parseExact(text), exact);
  } catch {
    return longText("div.prose", text);
  }
}
