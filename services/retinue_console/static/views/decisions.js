// The fields and buttons for each kind of request. Each kind is given the reply of `inbox.get`, and these tools:
// `choice(style, label, key, decision, read)` makes a button that decides. `read` gives what goes with the decision, or
// throws if a field is wrong. `form(schema, value, options)` is a form that keeps its draft.

import { h, isObject } from "../lib/dom.js";
import { numberOf } from "../lib/exact-json.js";
import { isRepeat, SPENT } from "./request-words.js";

const UNITS = { seconds: 1, minutes: 60, hours: 3600, days: 86400 };
const ON_RECORD = "It is on record for everyone who can open this session.";
const fieldsOf = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

function step(_, { choice }) {
  return {
    buttons: [choice("primary", "Approve", "A", "approve"), choice("danger", "Reject", "R", "reject")],
    readers: `The mission gets this note, and its agents may read it. ${ON_RECORD}`,
  };
}

function approval(details, tools) {
  const { request, parameters } = details;
  if (!request.tool) return step(details, tools);
  const { choice, action, form, draft } = tools;
  const given = request.args ?? {};
  const editor = draft.isEditing && form(parameters, given, { exact: true });
  const edits = () => {
    const args = editor ? editor.read() : given;
    return args === given ? {} : { args };
  };
  const approve = editor ? "Approve with edits" : isRepeat(request) ? "Run it again" : "Approve";
  const canEdit = Object.keys({ ...given, ...parameters?.properties }).length > 0 && isObject(given);
  return {
    fields: editor && editor.element,
    hidesSubject: Boolean(editor),
    buttons: [
      choice("primary", approve, "A", "approve", edits),
      editor
        ? action("Discard edits", null, { isEditing: false, form: {} })
        : canEdit && action("Edit", "E", { isEditing: true }),
      choice("danger", "Reject", "R", "reject"),
    ],
    passOn: choice("primary", "Pass it on", "P", "approve", () => ({ ...edits(), pass_on: true })),
    readers: `If you reject, the agent reads this note, and may repeat it to whoever it works for. ${ON_RECORD}`,
  };
}

function question(_, { choice, form }) {
  const answer = form({ type: "string" }, undefined, { label: "Your answer" });
  return {
    fields: answer.element,
    buttons: [
      choice("primary", "Send answer", "A", "answer", () => ({ answer: answer.read() })),
      choice("danger", "Decline", "R", "reject"),
    ],
    readers: `If you decline, the agent may read this note. ${ON_RECORD}`,
  };
}

function unknownOutcome(_, { choice, form }) {
  const description = "If it took effect, the agent gets this as what the call gave back. You can leave it empty.";
  const type = ["string", "number", "boolean", "object", "array"];
  const result = form({ type, description }, "", { label: "Its result" });
  const given = (answer) => (answer === "" ? {} : { answer });
  return {
    fields: result.element,
    buttons: [
      choice("", "It took effect", "D", "done", () => given(result.read())),
      choice("", "Run it again", "T", "retry"),
      choice("danger", "Fail the call", "F", "fail"),
    ],
    readers: `If you fail the call, the agent reads this note. ${ON_RECORD}`,
  };
}

/** [a form that starts at the same again, a function from its value to the grant]. */
function grantForm(limit, form) {
  const [name, cap] = [limit.name, numberOf(limit.cap)];
  if (name === "timeout") {
    const unit = Object.keys(UNITS).findLast((one) => cap && cap % UNITS[one] === 0) ?? "minutes";
    const schema = fieldsOf({
      more: { type: "number", exclusiveMinimum: 0, title: "How much more time" },
      unit: { enum: Object.keys(UNITS) },
    });
    const given = { more: Math.ceil(cap / UNITS[unit]) || undefined, unit };
    return [form(schema, given), (time) => `${Math.ceil(numberOf(time.more) * UNITS[time.unit])}s`];
  }
  const label = SPENT[name] ? `How many more ${SPENT[name]}s` : "How many more US dollars";
  const schema = { type: SPENT[name] ? "integer" : "number", exclusiveMinimum: 0 };
  return [form(schema, cap || undefined, { label }), (more) => more];
}

function budget({ limit }, { choice, form }) {
  const [amount, grant] = grantForm(limit, form);
  return {
    fields: h("div.grant", amount.element),
    buttons: [
      choice("primary", "Grant", "A", "approve", () => ({ args: { [limit.name]: grant(amount.read()) } })),
      choice("danger", "Reject", "R", "reject"),
    ],
    readers: `The agent does not read this note. ${ON_RECORD}`,
    invalid: "That is more than can be granted at once. Give a smaller amount.",
  };
}

export const DECISIONS = { approval, question, unknown_outcome: unknownOutcome, budget };
