// The fields and buttons for each kind of request. `choice(style, label, decision, read)` makes a button that
// decides, and `read` gives what goes with the decision, or throws if a field is wrong.

import { parse } from "../lib/api.js";
import { h, inert, isObject } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { button } from "../lib/widgets.js";

const LIMITS = ["requests", "tool_calls", "input_tokens", "output_tokens", "total_tokens", "cost_usd"];

function readJson(field, what) {
  try {
    return parse(field.value);
  } catch (error) {
    field.focus();
    throw new Error(`${what} must be JSON, with text in double quotes. ${error.message}.`);
  }
}

function approval(request, choice) {
  const reject = choice("danger", "Reject", "reject");
  const approve = choice("primary", "Approve", "approve");
  if (!request.tool) return { buttons: [approve, reject] };

  const original = inert(JSON.stringify(request.args ?? {}, null, 2));
  const field = h("textarea.code", { rows: Math.min(original.split("\n").length + 1, 16), spellcheck: false });
  const editor = h("label", { hidden: "" }, "Edited arguments", field);
  const approveEdit = choice("primary", "Approve with edits", "approve", () => {
    const args = readJson(field, "The arguments");
    if (!isObject(args)) throw new Error("The arguments must be a JSON object.");
    return field.value === original ? {} : { args };
  });
  approveEdit.hidden = true;
  const toggle = button("", "Edit", () => {
    const isEditing = editor.hidden;
    editor.hidden = approveEdit.hidden = !isEditing;
    approve.hidden = isEditing;
    toggle.textContent = isEditing ? "Discard edits" : "Edit";
    field.value = original;
    field.focus();
  });
  return { fields: editor, buttons: [approve, approveEdit, toggle, reject] };
}

function question(_, choice) {
  const field = h("textarea", { rows: 2 });
  const send = choice("primary", "Send answer", "answer", () => {
    if (!field.value.trim()) throw new Error("Write an answer, or decline to give one.");
    return { answer: field.value };
  });
  field.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && send.click(),
  );
  return { fields: h("label", "Your answer", field), buttons: [send, choice("danger", "Decline", "reject")] };
}

function unknownOutcome(_, choice) {
  const field = h("input.code", { spellcheck: false, placeholder: "null" });
  const result = () => (field.value.trim() ? { answer: readJson(field, "The result") } : {});
  return {
    fields: h("label", "Its result as JSON, if it took effect", field),
    buttons: [
      choice("", "It took effect", "done", result),
      choice("", "Run it again", "retry"),
      choice("danger", "Fail the call", "fail"),
    ],
  };
}

function moreTime(choice) {
  const amount = h("input", { placeholder: "10m" });
  return {
    fields: h("label", "How much more time", amount),
    buttons: budgetButtons(choice, () => ({ args: { timeout: amount.value } })),
  };
}

function budgetButtons(choice, grant) {
  return [
    choice("primary", "Grant", "approve", grant),
    choice("", "Double the limit", "approve"),
    choice("danger", "Reject", "reject"),
  ];
}

function budget(request, choice) {
  if (request.question?.includes('{"timeout":')) return moreTime(choice);
  const option = (name) => {
    const selected = request.question?.includes(`max_${name}`) ? "" : null;
    return h("option", { value: `max_${name}`, selected }, words(name).replace("usd", "in USD"));
  };
  const limit = h("select", LIMITS.map(option));
  const amount = h("input", { type: "number", min: 0, step: "any", inputmode: "decimal" });
  const grant = () => {
    if (!(amount.valueAsNumber > 0)) throw new Error("Say how much more, as a number above 0.");
    return { args: { [limit.value]: amount.valueAsNumber } };
  };
  return {
    fields: h("div.pair", h("label", "How much more", amount), h("label", "Of", limit)),
    buttons: budgetButtons(choice, grant),
  };
}

export const DECISIONS = { approval, question, unknown_outcome: unknownOutcome, budget };
