// A session's tasks as a tree with a time line. Only the rows in view exist, so its size hardly matters.

import { branchesOf, rowsOf } from "../lib/branches.js";
import { fill, h, icon, paint } from "../lib/dom.js";
import { compact, duration, number, taskLink, words } from "../lib/format.js";
import { freshness } from "../lib/freshness.js";
import { STATES, wordsFor } from "../lib/states.js";
import { empty, loading, stateIcon, toneOf } from "../lib/widgets.js";

const OVERSCAN = 6;
const TICK = 1000;
const REST = 100; // Between two drawings, however fast frames come.
const DEEPEST_INDENT = 12;
const OPEN_UP_TO = 200; // In a larger session, branches start folded.
const FILTERS = {
  All: () => true,
  Live: (task) => !task.ended,
  Problems: (task, state) => toneOf(state) === "bad" || task.warnings.length > 0,
};

export class Tree {
  #live;
  #rows = [];
  #drawn = new Map();
  #chosenFolds = new Map(); // Whether a task is open, where the reader has said.
  #foundFolds = new Map(); // Likewise among the finds of one search or filter, which start unfolded.
  #cursor = 1;
  #selected = null;
  #toReveal = null;
  #filter = "All";
  #timer = null;
  #search = h("input", { type: "search", placeholder: "Find a task", "aria-label": "Find a task" });
  #tally = h("div.tally");
  #axis = h("span.lane");
  #nothing = empty("No task matches", "Change the filter or the search.");
  #progress = h("div");
  #list = h("div.rows", { role: "presentation" });
  #port = h("div.port", { role: "tree", tabindex: 0, "aria-label": "Tasks" }, this.#list);

  constructor(signal, live) {
    this.#live = live;
    const redraw = () => (this.#timer ??= setTimeout(() => this.#draw(), REST));
    const ticker = setInterval(() => live.summary?.live_tasks && !freshness.trouble && this.#drawWindow(), TICK);
    const resizes = new ResizeObserver(() => requestAnimationFrame(() => this.#drawWindow()));
    resizes.observe(this.#port);
    signal.addEventListener("abort", () => (clearInterval(ticker), resizes.disconnect()));
    for (const name of ["graph", "change"]) live.addEventListener(name, redraw, { signal });
    this.#search.addEventListener("input", () => this.#narrow());
    this.#port.addEventListener("scroll", () => this.#drawWindow());
    this.#port.addEventListener("keydown", (event) => this.#press(event));
    this.#nothing.hidden = true;
    const columns = h("div.columns", { "aria-hidden": true }, h("span.what", "Task"), h("span.state", "State"));
    columns.append(this.#axis, h("span.took", "Took"), h("span.tokens", "Tokens"));
    const tools = h("div.tools", this.#tally, this.#search, this.#filters());
    this.element = h("div.card.tree", tools, columns, this.#port, this.#progress, this.#nothing);
  }

  focus() {
    this.#port.focus({ preventScroll: true });
  }

  select(id) {
    this.#selected = this.#toReveal = id;
    this.#cursor = id ?? this.#cursor;
    this.#draw();
  }

  #filters() {
    const choice = (name) => {
      const onchange = () => ((this.#filter = name), this.#narrow());
      const checked = name === this.#filter ? "" : null;
      return h("label", h("input", { type: "radio", name: "filter", checked, onchange }), name);
    };
    return h("div.segments", { role: "radiogroup", "aria-label": "Show" }, Object.keys(FILTERS).map(choice));
  }

  get #sought() {
    return this.#search.value.trim().toLowerCase();
  }

  get #folds() {
    return this.#sought || this.#filter !== "All" ? this.#foundFolds : this.#chosenFolds;
  }

  #narrow() {
    this.#foundFolds.clear();
    this.#port.scrollTop = 0;
    this.#draw();
  }

  #draw() {
    this.#timer = null;
    const live = this.#live;
    for (let task = live.tasks.get(this.#toReveal); task?.parent; task = live.tasks.get(task.parent)) {
      this.#chosenFolds.set(task.parent, true);
    }
    const [sought, folds] = [this.#sought, this.#folds];
    const isSought = (task, state) => !sought || textOf(task, state).includes(sought);
    const branches = branchesOf(live, (task, state) => FILTERS[this.#filter](task, state) && isSought(task, state));
    const startsOpen = folds === this.#foundFolds || live.summary?.tasks <= OPEN_UP_TO;
    const isOpen = (task, states) =>
      folds.get(task.id) ?? (startsOpen || !task.parent || "person" in states || "blocked" in states);
    this.#rows = rowsOf(branches, isOpen);
    paint(this.#tally, branches.get(null)?.states ?? {}, tally);
    // A busy session is always a few tasks ahead, which is not worth a word while there are rows to see.
    const [known, all] = [live.tasks.size, live.summary?.tasks ?? 0];
    const isLoading = all - known > (this.#rows.length ? OPEN_UP_TO : 0);
    const progress = isLoading && `Loading tasks: ${number(known)} of ${number(all)} so far`;
    paint(this.#progress, progress, () => progress && loading(progress));
    this.#nothing.hidden = this.#rows.length > 0 || isLoading || !known;
    this.#list.style.setProperty("--count", this.#rows.length);
    if (this.#reveal(this.#toReveal)) this.#toReveal = null;
    this.#drawWindow();
  }

  get #rowHeight() {
    return parseFloat(getComputedStyle(this.#port).getPropertyValue("--row"));
  }

  #drawWindow() {
    const { summary } = this.#live;
    if (!summary || !this.#port.isConnected) return;
    const first = Math.max(Math.floor(this.#port.scrollTop / this.#rowHeight) - OVERSCAN, 0);
    const rows = this.#rows.slice(first, first + Math.ceil(innerHeight / this.#rowHeight) + 2 * OVERSCAN);
    const start = Date.parse(summary.started);
    const end = this.#rows.reduce((last, { task }) => Math.max(last, endOf(task)), start + 1);
    fill(this.#axis, h("span", "0"), h("span", duration(end - start)));

    const before = this.#drawn;
    this.#drawn = new Map(rows.map(({ task }) => [task.id, before.get(task.id) ?? this.#newRow(task.id)]));
    for (const [id, element] of before) if (!this.#drawn.has(id)) element.remove();
    rows.forEach((row, offset) => {
      const element = this.#drawn.get(row.task.id);
      const share = (time) => (time - start) / (end - start);
      const style = { index: first + offset, from: share(Date.parse(row.task.created)), to: share(endOf(row.task)) };
      for (const [name, amount] of Object.entries(style)) element.style.setProperty(`--${name}`, amount);
      this.#drawRow(element, row);
      // A row that stays is never moved or made again, which would swallow a click on it.
      if (this.#list.children[offset] !== element)
        this.#list.insertBefore(element, this.#list.children[offset] ?? null);
    });
    this.#port.setAttribute("aria-activedescendant", this.#drawn.has(this.#cursor) ? `task-${this.#cursor}` : "");
    this.#live.onScreen = [...this.#drawn.keys()];
  }

  #newRow(id) {
    const onclick = (event) => {
      this.#cursor = id;
      if (event.target.closest(".twisty.opens")) this.#open(id, event.currentTarget.ariaExpanded !== "true");
      else location.hash = taskLink(this.#live.id, id);
    };
    const cells = ["what", "state", "lane", "took", "tokens"].map((name) => h(`span.${name}`));
    return h("div", { id: `task-${id}`, role: "treeitem", onclick }, cells);
  }

  #drawRow(element, { task, depth, states, isOpen, place, among }) {
    const state = this.#live.stateOf(task);
    const [tone, isBackground] = [toneOf(state), this.#live.isBackground(task)];
    element.className = `row ${tone}${task.id === this.#cursor ? " cursor" : ""}`;
    element.style.setProperty("--depth", Math.min(depth, DEEPEST_INDENT));
    Object.assign(element, { ariaLevel: depth + 1, ariaPosInSet: place, ariaSetSize: among });
    element.ariaSelected = task.id === this.#selected;
    element.ariaExpanded = isOpen;
    const [what, stateCell, , took, tokens] = element.children;
    paint(what, [state, states, isOpen, isBackground], () => [
      isOpen === null ? h("span.twisty") : h("span.twisty.opens", icon("chevron")),
      stateIcon(state),
      h("span.name", labelOf(task)),
      h("span.kind", isBackground && "background ", task.kind !== task.name && words(task.kind), ` #${task.id}`),
      isOpen === false && tasksBelow(states),
    ]);
    fill(stateCell, wordsFor(state, task));
    fill(took, duration(endOf(task) - Date.parse(task.created)));
    fill(tokens, compact(task.usage.total_tokens));
  }

  #open(id, isOpen) {
    this.#folds.set(id, isOpen);
    this.#draw();
  }

  #reveal(id) {
    const index = this.#rows.findIndex((row) => row.task.id === id);
    if (index < 0) return false;
    const [port, top] = [this.#port, index * this.#rowHeight];
    port.scrollTop = Math.max(Math.min(port.scrollTop, top), top + this.#rowHeight - port.clientHeight);
    return true;
  }

  #press(event) {
    const rows = this.#rows;
    const at = Math.max(
      rows.findIndex((row) => row.task.id === this.#cursor),
      0,
    );
    if (!rows.length || event.altKey || event.ctrlKey || event.metaKey) return;
    const { task, isOpen } = rows[at];
    const page = Math.floor(this.#port.clientHeight / this.#rowHeight);
    const go = (index) => (this.#cursor = rows[Math.min(Math.max(index, 0), rows.length - 1)].task.id);
    const action = {
      ArrowDown: () => go(at + 1),
      ArrowUp: () => go(at - 1),
      PageDown: () => go(at + page),
      PageUp: () => go(at - page),
      Home: () => go(0),
      End: () => go(rows.length),
      ArrowRight: () => (isOpen ? go(at + 1) : this.#open(task.id, true)),
      ArrowLeft: () => (isOpen ? this.#open(task.id, false) : (this.#cursor = task.parent ?? task.id)),
      Enter: () => (location.hash = taskLink(this.#live.id, task.id)),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
    this.#reveal(this.#cursor);
    this.#drawWindow();
    this.#drawn.get(this.#cursor)?.scrollIntoView({ block: "nearest" });
  }
}

// A mission's own agent is named after its step, which need not be said twice.
const labelOf = ({ step, name }) => (!step ? name : `.${name}`.endsWith(`.${step}`) ? step : `${step}: ${name}`);
const textOf = (task, state) =>
  `${words(task.kind)} ${labelOf(task)} ${task.name} #${task.id} ${STATES[state]} ${wordsFor(state, task)}`.toLowerCase();
const endOf = (task) => (task.ended ? Date.parse(task.ended) : (freshness.trouble?.since ?? Date.now()));

const inOrder = (states) => Object.keys(STATES).filter((state) => states[state]);
const tallied = (state) => ({ person: "for a person", turn: "awaiting a turn" })[state] ?? STATES[state];
const meter = (states) =>
  h(
    "span.meter",
    inOrder(states).map((state) => h(`span.${toneOf(state)}`, { "--share": states[state] })),
  );

function tally(states) {
  const key = (state) => h(`span.key.${toneOf(state)}`, h("b", number(states[state])), ` ${tallied(state)}`);
  return [meter(states), inOrder(states).map(key)];
}

function tasksBelow(states) {
  const title = inOrder(states)
    .map((state) => `${number(states[state])} ${tallied(state)}`)
    .join(", ");
  return h("span.below", { title }, meter(states), number(Object.values(states).reduce((sum, count) => sum + count)));
}
