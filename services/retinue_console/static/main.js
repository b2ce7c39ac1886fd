// Chooses the view from the address's fragment, and keeps the top bar current.

import { identity, read } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { poll } from "./lib/poll.js";
import { empty } from "./lib/widgets.js";
import { keepBanner } from "./views/banner.js";
import { chatView } from "./views/chat.js";
import { inboxView } from "./views/inbox.js";
import { requestView } from "./views/request-page.js";
import { overviewView } from "./views/overview.js";
import { sessionView } from "./views/session.js";
import { sessionsView } from "./views/sessions.js";
import { signInView } from "./views/sign-in.js";
import { startOneView, startView } from "./views/start.js";

const INBOX_PERIOD = 2500;
const HOME = /^#?\/?(sessions)?$/;
// The links of the top bar, with the places that each stands for, and who has a use for it. A phone has room for five.
const NAV = [
  ["Overview", ["overview"], "for-operators"],
  ["Inbox", ["inbox", "requests"], ""],
  ["Sessions", ["sessions", ""], "for-starters"],
  ["Start", ["start"], "for-starters"],
  ["Chat", ["chat"], "for-starters"],
];
const badge = h("span.badge", { id: "waiting", hidden: "" });
const links = NAV.map(([label, places, whose]) => [
  h(`a.${whose}`, { href: `#/${places[0]}` }, label, label === "Inbox" && badge),
  places,
]);
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);

// A view is {title, element, show?, showInbox?}. One whose key stays the same is kept, and told the rest of the address.
let current = null;
let signedIn = new AbortController();
let refreshInbox = () => {};
let waiting = "";

function readAddress() {
  const [path, query] = location.hash.slice(2).split("?");
  try {
    return [path.split("/").map(decodeURIComponent), new URLSearchParams(query)];
  } catch {
    return [["unknown"], null];
  }
}

function choose([place, id, name], query) {
  if (place === "sign-in" && id) return [Symbol("each link is followed afresh"), () => signInView(id)];
  if (place === "sign-in" || !identity.token) return [`sign-in ${location.hash}`, () => signInView()];
  if (place === "sessions" && id) return [`session ${id}`, (signal) => sessionView(signal, id)];
  if (place === "sessions" || !place) return ["sessions", sessionsView];
  if (place === "requests" && id) return [`request ${id}`, (signal) => requestView(signal, id, refreshInbox)];
  if (place === "inbox") return ["inbox", (signal) => inboxView(signal, refreshInbox)];
  if (place === "overview") return ["overview", overviewView];
  if (place === "start" && !id) return ["start", startView];
  if (place === "start" && name && ["agent", "mission"].includes(id))
    return [`start ${id} ${name}`, (signal) => startOneView(signal, id, name)];
  if (place === "chat") return ["chat", chatView];
  return ["unknown", () => ({ title: "Not found", element: empty("There is no such page", "Check the link.") })];
}

function route() {
  // An approver has no list of sessions, which is where the logo and a bare address lead.
  if (document.body.dataset.role === "approver" && HOME.test(location.hash)) history.replaceState(null, "", "#/inbox");
  const [path, query] = readAddress();
  const [key, build] = choose(path, query);
  if (current?.key !== key) {
    current?.life.abort();
    const life = new AbortController();
    current = { key, life, ...build(life.signal) };
    fill(main, current.element);
    scrollTo(0, 0);
    (main.querySelector("[type=password]") ?? main).focus({ preventScroll: true });
    if (current.showInbox) refreshInbox();
  }
  current.show?.(path.slice(2), query, path[1]);
  for (const [link, places] of links) link.ariaCurrent = places.includes(path[0]) ? "page" : null;
  entitle();
}

function entitle() {
  badge.textContent = waiting;
  badge.hidden = !waiting;
  document.title = `${waiting && `(${waiting}) `}${current?.title ?? "Signing in"} · Retinue`;
}

async function greet(signal) {
  const { person, role = "operator" } = await read("token.check");
  if (signal.aborted) return;
  fill(byId("person"), person);
  document.body.dataset.role = role;
  if (role === "approver" && HOME.test(location.hash)) route();
}

async function readInbox(signal) {
  if (!document.body.dataset.role) await greet(signal);
  const page = await read("inbox.list");
  if (signal.aborted) return;
  waiting = page.requests.length ? String(page.total ?? page.requests.length) : "";
  entitle();
  current?.showInbox?.(page);
}

function start() {
  signedIn.abort();
  current?.life.abort();
  [signedIn, current, waiting] = [new AbortController(), null, ""];
  fill(byId("person"));
  delete document.body.dataset.role;
  byId("bar").hidden = !identity.token;
  if (identity.token) {
    const { signal } = signedIn;
    refreshInbox = poll(signal, INBOX_PERIOD, () => readInbox(signal));
  }
  route();
}

byId("bar").querySelector("nav").append(...links.map(([link]) => link));
keepBanner(byId("outage"));
byId("sign-out").addEventListener("click", () => {
  history.replaceState(null, "", "#/"); // The next person starts afresh.
  identity.set(null);
});
identity.addEventListener("change", start);
addEventListener("hashchange", route);
start();
