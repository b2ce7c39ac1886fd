// The entries of a transcript: a model's turns, and the recorded steps of an agent in Python.

import { parse } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { longText, problem, value } from "../lib/widgets.js";

export function entry({ label, value: content, error }) {
  const turn = label === "turn" && TURNS[content?.type];
  if (turn) return turn(content);
  return block("step", [h("code", label)], error ? problem(error) : content !== null && value(content));
}

const TURNS = {
  user: ({ parts }) =>
    block(
      "user",
      "To the model",
      parts.map((part) => longText("div.prose", part)),
    ),
  reply: ({ text, tool_calls: calls = [], pieces = [] }) =>
    block(
      "reply",
      "Model",
      pieces.map(({ thinking }) => thinking && h("details", h("summary", "Thinking"), longText("div.prose", thinking))),
      text && longText("div.prose", text),
      calls.map((call) => h("div.call", h("p", "Calls ", h("code", call.name)), maybeJson(call.arguments, true))),
    ),
  result: ({ name, content, is_error: isError }) =>
    block(
      isError ? "answer.bad" : "answer",
      [isError ? "Error from " : "Result of ", h("code", name)],
      maybeJson(content),
    ),
};

const block = (style, who, ...content) => h(`li.entry.${style}`, h("p.who", who), content);

/** What a model writes may not be JSON, and a result may be plain text. */
function maybeJson(text, exact = false) {
  try {
    return value(parse(text), exact);
  } catch {
    return longText("div.prose", text);
  }
}
