// One request to a person, with all that is needed to decide it. Any view can show one in line:
//
//   const card = new RequestCard(request, onDecided);   // `request` is an item of `inbox.list`, which takes a `session`.
//   list.append(card.element);                          // Keep one card for each `request.id`.
//   card.update(request);                               // Each time that you read the list, while it is in it.
//   card.close();                                       // Each time that it is not. The card says how it was settled.

import { act, read } from "../lib/api.js";
import { fill, h, icon, paint } from "../lib/dom.js";
import { capital, requestLink, taskLink, words } from "../lib/format.js";
import { facts, pill, problem, value, when } from "../lib/widgets.js";
import { DECISIONS } from "./decisions.js";

const FINAL = ["already_decided", "expired", "withdrawn"];
const DONE = {
  approve: "Approved",
  reject: "Rejected",
  answer: "Answered",
  done: "Marked as done",
  retry: "Run again",
  fail: "Failed",
  expired: "Expired",
  withdrawn: "Withdrawn",
};

/** How a request was settled, from a recorded decision or a line of a receipt. */
export function verdict({ decision, closure, by, at, edited, note }) {
  const tone = { reject: "bad", fail: "bad" }[decision] ?? (decision ? "good" : "stopped");
  const what = `${DONE[decision ?? closure]}${edited ? " with edits" : ""}${by ? ` by ${by}` : ""}`;
  return h(
    `div.verdict.${tone}`,
    { role: "status" },
    icon(tone),
    h("p", h("strong", what), " ", when(at), note && h("q", note)),
  );
}

export const settled = async (session, id) =>
  (await read("session.receipt", { session })).decisions.find((one) => one.id === id);

export class RequestCard {
  isOpen = true;
  #request;
  #onDecided;
  #isDeciding = false;
  #terms = h("div");
  #refusal = h("div");
  #form = h("div.decide", { tabindex: -1 });
  #note = h("input", { "aria-label": "Note", placeholder: "Note for the record (optional)" });

  constructor(request, onDecided) {
    [this.#request, this.#onDecided] = [request, onDecided];
    const choice = (style, label, decision, more = () => ({})) =>
      h(`button.${style}`, { type: "button", onclick: () => this.#decide(decision, more) }, label);
    const { fields, buttons } = DECISIONS[request.kind](request, choice);
    fill(this.#form, fields, this.#refusal, h("div.actions", this.#note, buttons));
    const { id, kind, session, task, path, tool, question, args } = request;
    const head = h(
      "header.spread",
      h(
        "div.title",
        pill("person", capital(words(kind))),
        h("h2", h("a", { href: requestLink(id) }, tool ?? path.at(-1))),
      ),
      h("a.origin", { href: taskLink(session, task) }, path.join(" › "), " in ", h("code", session)),
    );
    const subject = [question && value(question), args !== undefined && value(args, Boolean(tool))];
    this.element = h("article.card.request", { "aria-label": `Request ${id}` }, head, subject, this.#terms, this.#form);
    this.update(request);
  }

  update({ to, opened, deadline, next_escalation: next }) {
    paint(this.#terms, [to, next], () =>
      facts({
        For: to.join(", ") || "anyone with a token",
        Opened: when(opened),
        Escalates: next && [`to ${next.to.join(", ")} `, when(next.at)],
        Expires: when(deadline),
      }),
    );
  }

  /** It has left the inbox. It keeps its place and height, so that no other button slides under the pointer. */
  async close() {
    if (!this.isOpen || this.#isDeciding) return;
    this.#settle(h("p.muted", "This request no longer waits for you."));
    const outcome = await settled(this.#request.session, this.#request.id).catch(() => null);
    if (outcome) fill(this.#form, verdict(outcome));
  }

  async #decide(decision, more) {
    if (this.#isDeciding) return;
    this.#isDeciding = this.element.ariaBusy = true;
    try {
      const note = this.#note.value.trim() || null;
      const recorded = await act("inbox.decide", { id: this.#request.id, decision, note, ...more() });
      const edited = this.#request.kind === "approval" && recorded.args !== null;
      const given = recorded.args ?? recorded.answer;
      this.#settle(verdict({ ...recorded, edited }), given !== null && value(given, edited));
      this.#onDecided();
    } catch (error) {
      if (FINAL.includes(error.code)) this.#settle(problem(error));
      else fill(this.#refusal, problem(error));
    }
    this.#isDeciding = this.element.ariaBusy = false;
  }

  #settle(...content) {
    const hadFocus = this.#form.contains(document.activeElement);
    this.isOpen = false;
    this.element.classList.add("settled");
    this.#form.style.minHeight = `${this.#form.offsetHeight}px`;
    fill(this.#form, content);
    if (hadFocus) this.#form.focus({ preventScroll: true });
  }
}
