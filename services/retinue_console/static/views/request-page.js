// One request, kept current and decided by keys: on a page of its own, where a notice links to, or beside the inbox.

import { readExact } from "../lib/api.js";
import { fill, h, paint } from "../lib/dom.js";
import { sessionLink } from "../lib/format.js";
import { onKeys, press } from "../lib/keys.js";
import { poll } from "../lib/poll.js";
import { empty, loading, problem } from "../lib/widgets.js";
import { RequestCard } from "./request.js";
import { returnHere } from "./sign-in.js";

const PERIOD = 2000;

export function liveRequest(signal, id, onDecided, onForOthers = () => {}) {
  const element = h("div.live-request", { tabindex: -1 }, loading());
  let card = null;

  async function load() {
    if (card?.isFinal) return;
    const details = await readExact("inbox.get", { id });
    if (card) return card.show(details);
    if (!details.may_decide && details.status === "open" && !signal.aborted) onForOthers();
    card = new RequestCard(details.request, () => (refresh(), onDecided()), details);
    fill(element, card.element);
  }

  function fail({ code, message }) {
    if (card) return; // The banner says that it is not live.
    if (code === "forbidden") onForOthers();
    const missing = h("div.card", empty("No such request", "Check the link, or look in your inbox."));
    paint(element, message, () => (code === "invalid" ? missing : problem({ message })));
  }

  const refresh = poll(signal, PERIOD, load, fail);
  onKeys(signal, (key, isTyping) => !isTyping && press(element, key));
  return element;
}

export function requestView(signal, id, onDecided) {
  const session = id.slice(0, Math.max(id.lastIndexOf("-"), 0));
  const crumbs = h("p.crumbs", h("a", { href: "#/inbox" }, "Inbox"), " / ", h("code", id));
  const open = session && h("a.button", { href: sessionLink(session) }, "Open the session");
  const head = h("header", crumbs, h("div.spread", h("h1", "Request"), open));
  const element = h("div.page.narrow", head, liveRequest(signal, id, onDecided, returnHere));
  return { title: `Request ${id}`, element };
}
