// Chat with an agent: the list of threads, beside one thread or the beginning of a new one.

import { read } from "../lib/api.js";
import { fill, h, paint } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { button, loading, pill, problem, when } from "../lib/widgets.js";
import { threadLink, threadPane } from "./thread.js";

const PERIOD = 4000;
const [PAGE, MOST] = [30, 1000];

export function chatView(signal) {
  const [list, pane] = [h("div.scroll", loading()), h("div.pane")];
  const search = h("input", {
    type: "search",
    "aria-label": "Find a thread",
    placeholder: "Find by name",
    oninput: () => refresh(),
  });
  let [page, limit, open] = [null, PAGE, null];

  function draw() {
    if (!page) return;
    const { threads, cursor, prefix } = page;
    paint(list, [page, open?.thread], () => [
      h(
        "ul",
        threads.map((one) => item(one, one.thread === open?.thread)),
      ),
      !threads.length && h("p.muted", prefix ? "No thread's name starts with that." : "No threads yet."),
      cursor &&
        limit < MOST &&
        button("quiet", "Show older threads", () => ((limit = Math.min(2 * limit, MOST)), refresh())),
    ]);
  }

  async function load() {
    const prefix = search.value.trim();
    page = { ...(await read("threads.list", { limit, prefix })), prefix };
    draw();
  }

  function show(_, __, thread = "") {
    if (open?.thread === thread) return;
    const hadFocus = pane.contains(document.activeElement);
    open?.life.abort();
    open = { thread, life: new AbortController() };
    const opened = threadPane(AbortSignal.any([signal, open.life.signal]), thread, refresh);
    fill(pane, opened.element);
    element.classList.toggle("in-thread", Boolean(thread));
    draw();
    opened.focus(hadFocus);
  }

  const refresh = poll(signal, PERIOD, load, (error) => page || paint(list, error.message, () => problem(error)));
  const head = h("div.spread", h("h2", "Threads"), h("a.button", { href: "#/chat" }, "New chat"));
  const element = h("div.chat", pane, h("nav.threads", { "aria-label": "Threads" }, head, search, list));
  return { title: "Chat", element, show };
}

function item({ thread, agent, turns, updated, is_live: isLive }, isOpen) {
  const about = h("span.muted", `${agent} · ${counted(turns, "turn")} · `, when(updated));
  const link = { href: threadLink(thread), "aria-current": isOpen ? "page" : null };
  return h("li", h("a", link, h("b", thread), isLive && pill("live"), about));
}
