// The part of a card in which a person decides. It keeps their draft, and sends a decision so that a repeat is safe.

import { act } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { schemaForm } from "../lib/forms.js";
import { problem } from "../lib/widgets.js";
import { DECISIONS } from "./decisions.js";

const FINAL = ["already_decided", "expired", "withdrawn"];
const NOTE_BYTES = 4096;
const UNSURE = "Your decision may not have been recorded. Press the button again: it takes effect only once.";

/** `card` has `onDecided(recorded)`, `onEditing(isEditing)`, `refresh()` and `hasKeys`. */
export function decisionForm(details, { values: draft, save }, card) {
  const { id, kind, tool } = details.request;
  const [element, outcome] = [h("div.stack"), h("div.stack")];
  const note = h("textarea", { rows: 1, "aria-describedby": `readers-${id}`, oninput: keepNote });
  let parts;

  function keepNote() {
    draft.note = note.value;
    save();
  }

  const keyed = (style, label, key, onclick) =>
    h(`button.${style}`, { type: "button", onclick, "aria-keyshortcuts": card.hasKeys ? key : null }, label);
  const tools = {
    draft,
    choice: (style, label, key, decision, read = () => ({})) => keyed(style, label, key, () => send(decision, read)),
    action: (label, key, changes) =>
      keyed("", label, key, () => {
        Object.assign(draft, changes);
        save();
        draw();
        (element.querySelector(".form :is(input, textarea, select)") ?? parts.buttons[1]).focus();
      }),
    // A refusal was about what the fields held then.
    form: (schema, value, options) =>
      schemaForm(schema, value, { ...options, draft: draft.form, onchange: () => (save(), fill(outcome)) }),
  };

  function draw() {
    parts = DECISIONS[kind](details, tools);
    parts.fields?.addEventListener?.("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) parts.buttons[0].click();
    });
    const readers = h("p.readers", { id: `readers-${id}` }, parts.readers);
    const remark = h("div.remark", h("label", "Note (optional)", note), readers);
    fill(element, parts.fields, remark, fill(outcome), h("div.actions", parts.buttons));
    card.onEditing(Boolean(parts.hidesSubject));
  }

  /** The same decision keeps its key. Another gets a new one, so that it cannot pass for a repeat of the first. */
  function keyFor(body) {
    const text = JSON.stringify(body);
    if (draft.sent?.text !== text) draft.sent = { text, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    save();
    return draft.sent.key;
  }

  async function send(decision, read) {
    if (element.ariaBusy) return;
    try {
      const body = { id, decision, note: note.value.trim() || null, ...read() };
      if (new Blob([body.note]).size > NOTE_BYTES) throw new Error("The note is too long. Shorten it.");
      element.ariaBusy = true;
      outcome.append(h("p.muted", { role: "status" }, "Sending…"));
      card.onDecided(await act("inbox.decide", { ...body, key: keyFor(body) }));
    } catch (error) {
      explain(error, decision);
    }
    element.ariaBusy = null;
  }

  function explain({ code, message, isOutage }, decision) {
    // The card is there only for those who may decide, so a refused approval is one that a rule gives to others.
    const isForOthers = code === "forbidden" && decision === "approve" && kind === "approval" && tool;
    const hadFocus = outcome.contains(document.activeElement);
    const said = isOutage ? `${message} ${UNSURE}` : (code === "invalid" && parts.invalid) || message;
    const offersPassing = isForOthers || (isOutage && parts.passOn?.isConnected);
    const how = h("span.muted", "They see your note, and the call runs only if they approve it.");
    fill(outcome, problem({ message: said }), offersPassing && h("div.actions.pass", parts.passOn, how));
    if (offersPassing && hadFocus) parts.passOn.focus();
    if (FINAL.includes(code) || code === "forbidden" || isOutage) card.refresh();
  }

  note.value = draft.note ?? "";
  draw();
  return element;
}
