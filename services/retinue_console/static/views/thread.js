// One thread: its turns, and the box for the next message. Without a name, its first message starts a new one.

import { read } from "../lib/api.js";
import { arrange, fill, h, paint } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { button, empty, loading, problem } from "../lib/widgets.js";
import { composer } from "./composer.js";
import { watchDeployed } from "./start.js";
import { Turn } from "./turn.js";

const PERIOD = 1500;
const PAGE = 10;
const unlisted = new Map(); // By session: messages that were accepted, and that their thread does not list yet.

export const threadLink = (thread) => `#/chat/${encodeURIComponent(thread)}`;

export function threadPane(signal, thread, onChange) {
  const [about, notice, log] = [
    h("p.muted"),
    h("div", thread && loading()),
    h("ol.turns", { "aria-label": "Messages" }),
  ];
  const [chooser, spoken] = [h("div.chooser", { hidden: "" }), h("p.spoken", { role: "status" })];
  const earlier = button("quiet", "Show earlier messages", () => ((wantsEarlier = true), refresh()));
  const box = composer(thread, sent);
  const turns = new Map(); // By session, oldest first.
  let [summary, cursor, wantsEarlier, isChoosing] = [undefined, undefined, false, false];
  let [order, refresh] = [[], () => {}];

  function sent(message) {
    unlisted.set(message.session, message);
    if (signal.aborted) return;
    onChange();
    if (!thread) return void (location.hash = threadLink(message.thread));
    draw();
    scroller.scrollTop = 0; // Which is the bottom.
    refresh();
  }

  function turnOf(session, brief) {
    const onEnd = (said) => (fill(spoken, said), onChange());
    if (!turns.has(session)) turns.set(session, new Turn(signal, session, brief, () => refresh(), onEnd));
    return turns.get(session);
  }

  /** Back to the first turn that is known to have ended, and is not followed by one that was live. */
  async function listNewest() {
    const [found, unseen] = [[], new Set(order.filter((one) => turns.get(one).isLive))];
    let page = {};
    do {
      page = await read("sessions.list", { thread, limit: PAGE, before: page.cursor });
      found.push(...page.sessions);
      for (const one of page.sessions) unseen.delete(one.session);
      const last = found.at(-1);
      if (!unseen.size && last?.status !== "live" && (!order.length || order.includes(last?.session))) break;
    } while (page.cursor);
    if (!order.length || !order.includes(found.at(-1)?.session)) cursor = page.cursor;
    return found;
  }

  async function load() {
    const newest = await listNewest();
    const older = wantsEarlier && cursor ? await read("sessions.list", { thread, limit: PAGE, before: cursor }) : null;
    summary = await read("thread.describe", { thread }).catch(unless("unknown_thread"));
    if (older) [cursor, wantsEarlier] = [older.cursor, false];
    const [before, after] = [older?.sessions ?? [], newest].map((all) => all.map((one) => one.session).reverse());
    order = [...new Set([...before, ...order.filter((one) => !after.includes(one)), ...after])];
    for (const one of [...newest, ...(older?.sessions ?? [])]) {
      turnOf(one.session, unlisted.get(one.session)?.brief).summary = one;
      unlisted.delete(one.session);
      box.confirm(one.session);
    }
    // A thread that was deleted leaves its sessions, under a name that a new thread may have.
    const isGone = ({ summary: { ended } }) => ended && (!summary || Date.parse(ended) < Date.parse(summary.started));
    if (order.some((one) => isGone(turns.get(one))))
      [order, cursor] = [order.filter((one) => !isGone(turns.get(one))), null];
    const all = shown();
    const head = all.find((turn) => turn.isLive && turn.summary && !turn.summary.joined);
    const loads = await Promise.allSettled(all.map((turn) => turn.load(turn === head)));
    draw();
    const failed = loads.find((one) => one.reason);
    if (failed) throw failed.reason;
  }

  function shown() {
    const mine = [...unlisted.values()].filter((one) => one.thread === thread);
    const listed = order.map((one) => turns.get(one)).filter((turn) => !order.includes(turn.summary.retried_as));
    return [...listed, ...mine.map((one) => turnOf(one.session, one.brief))];
  }

  function draw() {
    const [all, focused] = [shown(), document.activeElement];
    const steered = (turn) => all.find((one) => one.session === turn.summary?.joined);
    const own = all.filter((turn) => !steered(turn));
    for (const turn of own)
      turn.draw(
        all.filter((one) => steered(one) === turn),
        turn === own.at(-1),
      );
    arrange(
      log,
      own.map((turn) => turn.element),
    );
    const live = own.find((turn) => turn.isLive);
    const agent = summary?.agent ?? all.at(-1)?.summary?.name;
    const isNew = summary === null && !all.length;
    [earlier.hidden, chooser.hidden] = [!cursor, !isNew];
    if (!focused.isConnected || focused.hidden) (focused === earlier ? own[0]?.element : box)?.focus();
    if (summary !== undefined) fill(notice);
    fill(about, agent && `with ${agent}`);
    box.update(agent, live && (() => live.stop()));
    if (isNew && !isChoosing) chooseAgent();
  }

  function chooseAgent() {
    isChoosing = true;
    watchDeployed(signal, chooser, ({ agents }) =>
      paint(
        chooser,
        agents.map((one) => [one.name, one.description]),
        () =>
          agents.length
            ? box.agentField(agents)
            : empty("No agent to talk to", "Agents appear here once they are deployed."),
      ),
    );
  }

  const title = h("h1", { tabindex: -1 }, thread || "New chat");
  const head = h("header", thread && h("a.button.quiet.back", { href: "#/chat" }, "Threads"), title, about);
  const scroller = h("div.messages", h("div.stack", notice, chooser, earlier, log));
  if (thread) {
    earlier.hidden = true;
    if (shown().length) draw();
    refresh = poll(signal, PERIOD, load, (error) => summary === undefined && fill(notice, problem(error)));
  } else {
    summary = null;
    draw();
  }
  // The box takes the focus unless that would bring up a phone's keyboard unasked.
  const focus = (wasTyping) => (wasTyping || matchMedia("(pointer: fine)").matches ? box : title).focus();
  return { element: [head, scroller, spoken, box.element], focus };
}

const unless = (code) => (error) => (error.code === code ? null : Promise.reject(error));
