// One request to a person, with all that is needed to decide it. Any view can show one in line:
//
//   const card = new RequestCard(request, onDecided);   // An item of `inbox.list`, which takes a `session`.
//   list.append(card.element);                          // Keep one card for each `request.id`.
//   card.update(request);                               // Each time that you read the list, while it is in it.
//   card.close();                                       // Each time that it is not. The card says how it was settled.

import { readExact } from "../lib/api.js";
import { fill, h, paint } from "../lib/dom.js";
import { requestLink, taskLink } from "../lib/format.js";
import { draftOf } from "../lib/drafts.js";
import { button, facts, loading, longText, pill, problem, section, when } from "../lib/widgets.js";
import { decisionForm } from "./decision-form.js";
import { aftermath, background } from "./request-context.js";
import { argumentsOf, headline, kindOf, listed, reached, settlement, verdict } from "./request-words.js";

export { verdict };

const again = (message, retry) => [problem({ message }), h("div.actions", button("", "Try again", retry))];

export class RequestCard {
  isOpen = true;
  /** Whether nothing more will change. */
  isFinal = false;
  #request;
  #onDecided;
  #isAlone;
  #details = null;
  #draft = null;
  #isReading = false;
  #kind = h("span");
  #terms = h("div");
  #subject = h("div.subject");
  #call = h("div");
  #background = h("div.stack");
  #decide = h("div.decide", { tabindex: -1 }, loading());
  #aftermath = h("div");

  /** Given `details`, the reply of `inbox.get`, it is the page's one card: it has keys, and shows why it was asked. */
  constructor(request, onDecided = () => {}, details = null) {
    [this.#request, this.#onDecided, this.#isAlone] = [request, onDecided, Boolean(details)];
    const { id, session, task, path } = request;
    fill(this.#kind, pill("person", kindOf(request)));
    const title = h("h2", h("a", { href: requestLink(id) }, headline(request)));
    const origin = h("a.origin", { href: taskLink(session, task) }, path.join(" › "), " in ", h("code", session));
    const head = h("header", h("div.title", this.#kind, title), origin);
    const ontoggle = () => why.open && this.#readBackground();
    const why = h("details.why", { ontoggle }, h("summary", "Why it asks"), this.#background);
    const parts = [head, this.#terms, this.#subject, this.#call, why, this.#decide, this.#aftermath];
    const onkeydown = (event) => event.key === "Escape" && this.focus();
    this.element = h("article.card.request", { "aria-label": `Request ${id}`, tabindex: -1, onkeydown }, parts);
    if (details) this.show(details);
    else this.update(request);
    why.open = this.#isAlone;
  }

  focus() {
    this.element.focus({ preventScroll: true });
  }

  update(request) {
    this.#showTerms(request);
    if (!this.#details) this.refresh();
  }

  close() {
    if (!this.isFinal) this.refresh();
  }

  async refresh() {
    if (this.#isReading) return;
    this.#isReading = true;
    try {
      await this.show(await readExact("inbox.get", { id: this.#request.id }));
    } catch ({ message }) {
      if (!this.#details) paint(this.#decide, message, () => again(message, () => this.refresh()));
    }
    this.#isReading = false;
  }

  async show(details) {
    if (!this.isOpen && details.status === "open") return; // It was read before the decision.
    const { request, status, decision, reader, may_decide: mayDecide } = (this.#details = details);
    this.#draft ??= draftOf(reader, request.id);
    this.isOpen = status === "open";
    this.#showTerms(request);
    paint(this.#subject, true, () => subjectOf(details));
    const args = (request.tool && decision?.args) || request.args;
    const before = decision?.args ? request.args : (details.asked_args ?? request.args);
    paint(this.#call, [args], () => args !== undefined && argumentsOf(args, before));
    if (!this.isOpen) return this.#settle(details);
    const hooks = {
      hasKeys: this.#isAlone,
      refresh: () => this.refresh(),
      onEditing: (isEditing) => (this.#call.hidden = isEditing),
      onDecided: (recorded) => {
        this.#draft.values = {};
        this.show({ ...details, status: "decided", closed: recorded.at, decision: recorded });
        this.#onDecided();
      },
    };
    const forOthers = () => problem({ message: `This request is for ${listed(request.to)} to decide, not you.` });
    paint(this.#decide, mayDecide || request.to, () =>
      mayDecide ? decisionForm(details, this.#draft, hooks) : forOthers(),
    );
  }

  #showTerms({ to, opened, deadline, next_escalation: next }) {
    paint(this.#terms, [to, next, this.isOpen], () =>
      facts({
        For: listed(to) || "anyone who is signed in",
        Asked: when(opened),
        Escalates: this.isOpen && next && [`to ${listed(next.to)} `, when(next.at)],
        Expires: this.isOpen && when(deadline),
      }),
    );
  }

  async #readBackground() {
    fill(this.#background, loading());
    try {
      const details = this.#details ?? (await readExact("inbox.get", { id: this.#request.id }));
      fill(this.#background, await background(details));
    } catch ({ message, isOutage }) {
      const said = `The brief could not be read. ${message}`;
      fill(this.#background, isOutage ? again(said, () => this.#readBackground()) : h("p.muted", said));
    }
  }

  async #settle(details) {
    const { request, status, decision, reader } = details;
    const hadFocus = this.#decide.contains(document.activeElement);
    this.element.classList.add("settled");
    fill(this.#kind, pill("stopped", `${kindOf(request)}, ${status}`));
    this.#call.hidden = false;
    // Among other cards it keeps its height, so that no other button slides under the pointer.
    if (!this.#isAlone) this.#decide.style.minHeight ||= `${this.#decide.offsetHeight}px`;
    const { note, form = {} } = decision?.by === reader ? {} : this.#draft.values;
    const unsent = [...Object.values(form), note].filter((one) => one && typeof one === "string");
    paint(this.#decide, status, () => [
      verdict(settlement(details)),
      (decision?.answer ?? null) !== null && argumentsOf(decision.answer),
      unsent.length > 0 && section("What you had typed, which was not sent", longText("div.prose", unsent.join("\n"))),
    ]);
    this.#draft.discard();
    if (hadFocus && !this.#decide.contains(document.activeElement)) this.#decide.focus({ preventScroll: true });
    // Until the scheduler has closed it, a decision that was stored in time may yet turn up.
    const isClosed = details.closed !== request.deadline;
    if (!request.tool || decision?.passed_to) this.isFinal = isClosed;
    else if (isClosed) await this.#readAftermath(details);
  }

  async #readAftermath(details) {
    const failed = ({ message, isOutage }) => ({
      content: h("p.muted", `What ran could not be read. ${message}`),
      isFinal: !isOutage,
    });
    const { content, isFinal } = await aftermath(details).catch(failed);
    if (!this.isFinal) paint(this.#aftermath, content.textContent, () => content);
    this.isFinal ||= Boolean(isFinal);
  }
}

function subjectOf({ request, description, limit, passed_note: note, asked_args: asked }) {
  const { question, passed_by: passer } = request;
  const changed = passer ? `${passer} changed this call and passed it on.` : "A person changed this call earlier.";
  return [
    (limit || question) && longText("div.prose.asked", limit ? reached(limit) : question),
    asked && h("div.passed", h("p", changed), note && h("q.prose", note)),
    description && longText("div.prose.about", description),
  ].filter(Boolean);
}
