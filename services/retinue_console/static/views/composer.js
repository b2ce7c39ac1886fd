// The box for a thread's next message. The text stays in it until the system has accepted that message.

import { act } from "../lib/api.js";
import { attachments } from "../lib/attachments.js";
import { fill, h } from "../lib/dom.js";
import { ownDraft } from "../lib/drafts.js";
import { newId } from "../lib/start-again.js";
import { button, problem } from "../lib/widgets.js";

const NAME_CHARACTERS = 24;
const WHEN_BUSY = { queue: "Send after this turn", steer: "Add to this turn", interrupt: "Stop this turn, and send" };

/** `onSent` gets {session, thread, brief}. With no `thread`, one is named after the message. */
export function composer(thread, onSent) {
  const draft = ownDraft(`chat ${thread}`);
  const kept = draft.values; // `pending` is a message that may have been accepted. Sent again, it keeps its session.
  const [files, refusal] = [attachments(draft), h("div")];
  const oninput = () => ((kept.text = text.value), draft.save());
  const onpaste = ({ clipboardData: pasted }) => pasted.getData("text") || files.add(pasted.files);
  const text = h("textarea", {
    "aria-label": "Message",
    placeholder: "Write a message",
    rows: 1,
    oninput,
    onkeydown,
    onpaste,
  });
  const choices = Object.entries(WHEN_BUSY).map(([value, name]) => h("option", { value }, name));
  const whenBusy = h("select", { "aria-label": "While a turn is live", hidden: "" }, choices);
  const [stop, submit] = [button("danger", "Stop", () => stopTurn()), h("button.primary", "Send")];
  let [agent, stopTurn, isSending] = [null, null, false];

  function onkeydown(event) {
    const isPlain = !event.shiftKey && matchMedia("(pointer: fine)").matches; // A phone has no Shift for a new line.
    if (event.key === "Enter" && !event.isComposing && (isPlain || event.ctrlKey || event.metaKey)) send(event);
  }

  function compose() {
    const [to, attached] = [agent ?? kept.agent, files.read()];
    if (!to) throw new Error(thread ? "Wait until the thread has loaded." : "Choose an agent.");
    if (!text.value.trim()) throw new Error(attached.length ? "Write what to do with the files." : "Write a message.");
    const input = { task: text.value, ...(attached.length && { files: attached }) };
    const { pending } = kept;
    const isRepeat =
      pending && (thread || pending.agent === to) && JSON.stringify(pending.input) === JSON.stringify(input);
    const message = isRepeat ? pending : { agent: to, input, session: newId(), thread: thread || nameFor(text.value) };
    return { ...message, when_busy: whenBusy.hidden ? "queue" : whenBusy.value };
  }

  async function send(event) {
    event.preventDefault();
    if (isSending) return;
    isSending = true;
    fill(refusal);
    fill(submit, "Sending…");
    let message;
    try {
      message = kept.pending = compose();
      draft.save();
      const { session } = await act("delegate", message);
      if (confirm(message.session)) onSent({ session, thread: message.thread, brief: message.input });
    } catch ({ message: why, isOutage }) {
      const unsure = `${why} Your message may have arrived. Send it again, and it still counts once.`;
      if (!message || kept.pending) fill(refusal, problem({ message: isOutage ? unsure : why }));
    }
    isSending = false;
    fill(submit, "Send");
  }

  /** Whether that is the pending message, which then leaves the box. What was typed after it stays. */
  function confirm(session) {
    if (!kept.pending || !session.endsWith(kept.pending.session)) return false; // A caller's ids get a prefix.
    const { task, files: sent = [] } = kept.pending.input;
    delete kept.pending;
    if (text.value.startsWith(task)) kept.text = text.value = text.value.slice(task.length);
    whenBusy.value = "queue";
    files.drop(sent);
    fill(refusal);
    return true;
  }

  /** `stopLive` is given while a turn is live. */
  function update(speaker, stopLive) {
    if (!stopLive && [stop, whenBusy].includes(document.activeElement)) text.focus();
    [agent, stopTurn] = [speaker, stopLive];
    stop.hidden = whenBusy.hidden = !stopLive;
  }

  function agentField(agents) {
    const about = h("p.muted", { id: "about-agent" });
    const options = agents.map(({ name }) => h("option", name));
    const select = h("select", { "aria-describedby": about.id, onchange: () => (take(), draft.save()) }, options);
    const take = () => fill(about, ({ name: kept.agent } = agents[select.selectedIndex]).description);
    select.selectedIndex = Math.max(
      agents.findIndex((one) => one.name === kept.agent),
      0,
    );
    take();
    return [h("label", "Talk to", select), about];
  }

  [text.value, stop.hidden] = [kept.text ?? "", true];
  const actions = h("div.actions", files.button, h("span.gap"), whenBusy, stop, submit);
  const element = h("form.composer", { onsubmit: send }, refusal, files.list, text, actions);
  return { element, update, confirm, agentField, focus: () => text.focus() };
}

function nameFor(message) {
  const opening = [...(message.toLowerCase().match(/[\p{L}\p{M}\p{N}]+/gu) ?? ["chat"]).join("-")];
  const cut = opening.slice(0, NAME_CHARACTERS).join("");
  return `${opening.length > NAME_CHARACTERS ? cut.replace(/-[^-]*$/, "") : cut}-${newId().slice(-6)}`;
}
