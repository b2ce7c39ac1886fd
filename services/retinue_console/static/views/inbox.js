// The queue of what waits for the person who is signed in, with one request open. A narrow screen shows one of the two.

import { read } from "../lib/api.js";
import { fill, h, paint } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { onKeys } from "../lib/keys.js";
import { poll } from "../lib/poll.js";
import { button, empty, loading, problem, when } from "../lib/widgets.js";
import { liveRequest } from "./request-page.js";
import { gist, headline, kindOf } from "./request-words.js";

const PERIOD = 2500;
const PAGE = 50;
const SOON = 3_600_000;
const WIDE = matchMedia("(width >= 900px)"); // As in styles/inbox.css.

export function inboxView(signal, onDecided) {
  let asked = { search: null, after: null, open: null }; // As the address has it.
  let page = null;
  let chosen = null; // {id, place, life}. Its place in the list outlasts its leaving it.
  const earlier = new Map(); // For each page that was reached from here, the one before.
  const decided = new Set(); // So that a list read just before a decision does not bring its request back.

  const address = (changes) => {
    const given = Object.entries({ ...asked, ...changes }).filter(([, value]) => value);
    return `#/inbox${given.length ? "?" : ""}${new URLSearchParams(given)}`;
  };
  const waiting = () => page?.requests.filter((request) => !decided.has(request.id)) ?? [];

  const field = h("input", {
    type: "search",
    maxlength: 200,
    placeholder: "Search",
    "aria-label": "Search the inbox",
    oninput: () => location.replace(address({ search: field.value, after: null, open: null })),
    onkeydown: (event) => ["Enter", "ArrowDown"].includes(event.key) && page && focusRow(event),
  });
  const [count, list, pager] = [h("p.muted", { role: "status" }), h("div.card.waiting-list"), h("nav.actions")];
  const [back, card] = [h("a.button.back", "‹ Inbox"), h("div")];
  const [previous, next] = [button("", "Previous", () => move(-1)), button("", "Next request", () => move(1))];
  [previous.ariaKeyShortcuts, next.ariaKeyShortcuts, pager.ariaLabel] = ["K", "J", "Pages"];
  const pane = h("div.stack.pane", h("div.actions", back, previous, next), card);
  const head = h("header.spread", h("h1", "Inbox"), count);
  const element = h("div.page.inbox", head, h("div.stack", h("search", field), list, pager), pane);

  function focusRow(event) {
    event.preventDefault();
    list.querySelector("a")?.focus();
  }

  function neighbour(step) {
    const requests = waiting();
    const place = requests.findIndex((request) => request.id === chosen?.id);
    if (place >= 0) return requests[place + step];
    const former = chosen?.place ?? 0;
    return step > 0 ? (requests[former] ?? requests[0]) : requests[former - 1];
  }

  function move(step) {
    const request = neighbour(step);
    if (request) location.replace(address({ open: request.id }));
    else if (step > 0 && page?.cursor) pager.lastElementChild.click();
    return true;
  }

  function choose(id) {
    if ((chosen?.id ?? null) === id) return;
    chosen?.life.abort();
    chosen = id && { id, place: 0, life: new AbortController() };
    const done = () => (decided.add(id), draw(), refresh(), onDecided());
    fill(card, id && liveRequest(AbortSignal.any([signal, chosen.life.signal]), id, done));
  }

  function row(request) {
    const isSoon = Date.parse(request.deadline) - Date.now() < SOON;
    const link = h(
      "a",
      { href: address({ open: request.id }), "data-id": request.id },
      h("strong", headline(request)),
      h(isSoon ? "span.due.soon" : "span.due", "Expires ", when(request.deadline)),
      h("span.gist", gist(request)),
      h("span.from", `${kindOf(request)} · ${request.session}`),
    );
    return h("li", link);
  }

  function nothing() {
    if (asked.after) return empty("No more requests", "Those of this page have been settled.");
    if (asked.search) return empty("No request matches", "Search for a tool, an agent, a session or an argument.");
    return empty("Nothing waits for you", "Approvals and questions appear here as they open.");
  }

  function draw() {
    const requests = waiting();
    choose(asked.open ?? (WIDE.matches ? (chosen?.id ?? requests[0]?.id ?? null) : null));
    element.classList.toggle("has-open", Boolean(chosen));
    back.href = address({ open: null });
    const place = requests.findIndex((request) => request.id === chosen?.id);
    if (place >= 0) chosen.place = place;
    [previous.ariaDisabled, next.ariaDisabled] = [!neighbour(-1), !neighbour(1) && !page?.cursor];
    if (!page) return;
    const total = (page.total ?? page.requests.length) - page.requests.length + requests.length;
    const said = `${counted(total, "request")} ${asked.search ? "found" : "for you"}, soonest deadline first`;
    paint(count, total > 0 && said, (text) => text);
    const rows = requests.map(({ id, deadline }) => [id, Date.parse(deadline) - Date.now() < SOON]);
    paint(list, [rows, asked.search, asked.after], () => (rows.length ? h("ul", requests.map(row)) : nothing()));
    for (const link of list.querySelectorAll("a")) link.ariaCurrent = link.dataset.id === chosen?.id ? true : null;
    if (page.cursor) earlier.set(page.cursor, asked.after);
    const turn = (label, after) => h("a.button", { href: address({ after, open: null }) }, label);
    paint(pager, [asked.search, asked.after, page.cursor], () => [
      asked.after !== null && turn("Sooner", earlier.get(asked.after)),
      page.cursor && turn("Later", page.cursor),
    ]);
  }

  async function load() {
    const { search, after } = asked;
    const found = await read("inbox.list", { order: "deadline", limit: PAGE, search, after });
    if (search !== asked.search || after !== asked.after) return refresh();
    page = found;
    draw();
  }

  function show(_, query) {
    const before = asked;
    asked = Object.fromEntries(Object.keys(asked).map((name) => [name, query.get(name) || null]));
    if (document.activeElement !== field) field.value = asked.search ?? "";
    if (!page || before.search !== asked.search || before.after !== asked.after) {
      page = null;
      paint(list, "loading", () => loading());
      paint(count, false, () => null);
      if (!asked.open) choose(null);
      refresh();
    }
    draw();
    if (asked.open && asked.open !== before.open) {
      list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
      card.firstElementChild.focus({ preventScroll: true });
      scrollTo(0, 0);
    } else if (before.open && !asked.open && document.activeElement !== field) {
      [...list.querySelectorAll("a")].find((link) => link.dataset.id === before.open)?.focus();
    }
  }

  const refresh = poll(signal, PERIOD, load, ({ message }) => page || paint(list, message, () => problem({ message })));
  const keys = { j: () => move(1), k: () => move(-1), "/": () => (field.select(), field.focus(), true) };
  onKeys(signal, (key) => keys[key]?.());
  return { title: "Inbox", element, show };
}
