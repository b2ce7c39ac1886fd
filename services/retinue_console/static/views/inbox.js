// What waits for the person who is signed in: all of it, or the one request that a notice links to.

import { read } from "../lib/api.js";
import { fill, h, paint } from "../lib/dom.js";
import { capital, counted, sessionLink, words } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { empty, problem } from "../lib/widgets.js";
import { RequestCard, settled, verdict } from "./request.js";
import { reasonLine } from "./waiting.js";

const SHOWN = 30;
const KEPT = 200; // Cards, settled ones included.
const PERIOD = 2000;

export function inboxView(onDecided) {
  const [count, list, foot] = [h("p.muted"), h("div.stack"), h("div")];
  const cards = new Map();

  function showInbox({ requests, cursor }) {
    const open = new Set(requests.map((request) => request.id));
    for (const [id, card] of cards) {
      if (!open.has(id)) card.close();
      if (!card.isOpen && !open.has(id) && cards.size > KEPT) {
        cards.delete(id);
        card.element.remove();
      }
    }
    for (const request of requests.slice(0, SHOWN)) {
      if (!cards.has(request.id)) cards.set(request.id, new RequestCard(request, onDecided));
      const card = cards.get(request.id);
      if (!card.element.parentNode) list.append(card.element);
      card.update(request);
    }
    const total = `${cursor ? "Over " : ""}${counted(requests.length, "request")} for you, oldest first`;
    fill(count, requests.length > 0 && total);
    paint(foot, [requests.length > SHOWN, requests.length === 0], ([hasMore, isEmpty]) => [
      hasMore && h("p.muted", "Later requests appear as you decide these."),
      isEmpty && h("div.card", empty("Nothing waits for you", "Approvals and questions appear here as they open.")),
    ]);
  }

  const element = h("div.page.narrow", h("header.spread", h("h1", "Inbox"), count), list, foot);
  return { title: "Inbox", element, showInbox };
}

export function requestView(signal, id, onDecided) {
  const session = id.slice(0, Math.max(id.lastIndexOf("-"), 0));
  const content = h("div");
  let card = null;
  let isSettled = false;

  async function find() {
    for (let page = {}; ;) {
      page = await read("inbox.list", { session, after: page.cursor });
      const request = page.requests.find((one) => one.id === id);
      if (request || !page.cursor) return request;
    }
  }

  async function load() {
    if (isSettled || card?.isOpen === false) return;
    const request = await find();
    if (request && !card) fill(content, (card = new RequestCard(request, onDecided)).element);
    if (card) return request ? card.update(request) : card.close();
    const line = (await read("session.why", { session })).tasks.find((one) => one.request === id);
    if (line) return paint(content, line, forOthers);
    const outcome = await settled(session, id);
    isSettled = Boolean(outcome);
    paint(content, outcome ?? null, () => (outcome ? closed(outcome) : missing()));
  }

  const forOthers = (line) => [
    problem({ code: "forbidden", message: `This request is for ${line.to.join(", ")} to decide, not you.` }),
    h("ul.card.reasons", reasonLine(session, { ...line, isForOthers: true })),
  ];
  const closed = (one) =>
    h("article.card.request.settled", h("h2", `${capital(words(one.kind))}: ${one.name}`), verdict(one));
  const missing = () => h("div.card", empty("No such request", "Check the link, or look in your inbox."));

  function fail(error) {
    const isMissing = ["unknown_session", "invalid"].includes(error.code);
    if (!card) paint(content, error.message, () => (isMissing ? missing() : problem(error)));
  }

  poll(signal, PERIOD, load, fail);
  const crumbs = h("p.crumbs", h("a", { href: "#/inbox" }, "Inbox"), " / ", h("code", id));
  const head = h(
    "div.spread",
    h("h1", "Request"),
    session && h("a.button", { href: sessionLink(session) }, "Open the session"),
  );
  return { title: `Request ${id}`, element: h("div.page.narrow", h("header", crumbs, head), content) };
}
