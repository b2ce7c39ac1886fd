// Small pieces that several views share.

import { bytesOf, identity, Refusal } from "./api.js";
import { fill, h, icon, isObject } from "./dom.js";
import { cost, counted, elapsed, number, relative, words } from "./format.js";
import { freshness } from "./freshness.js";

const SHOWN_CHARACTERS = 20_000;
const SHOWN_FIELDS = 100;
const SHOWN_FILES = 64;
const TONES = {
  completed: "good",
  reused: "good",
  failed: "bad",
  faulted: "bad",
  orphaned: "bad",
  refused: "bad",
  blocked: "bad",
  aborted: "stopped",
  aborting: "stopped",
  live: "active",
  running: "active",
  person: "person",
  paused: "held",
  limit: "held",
  turn: "held",
};

export const toneOf = (status) => TONES[status] ?? "idle";
export const stateIcon = (status) => icon(status === "blocked" ? status : toneOf(status));
export const pill = (status, text = status) => h(`span.pill.${toneOf(status)}`, stateIcon(status), text);
export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));
export const loading = (text = "Loading…") => h("p.loading.muted", { role: "status" }, icon("active"), text);
export const section = (title, ...content) => h("section.part", h("h3", title), content);
export const button = (style, label, onclick) => h(`button.${style}`, { type: "button", onclick }, label);

/** One pill or several: how it ended, and what holds for its work that is still live. */
export function sessionPill(summary) {
  const flags = (summary.aborting ? ["aborting"] : ["blocked", "paused"]).filter((flag) => summary[flag]);
  const own = summary.status === "live" && flags.length ? [] : [pill(summary.status)];
  const goesOn = summary.status !== "live" && summary.live_tasks > 0 && !flags.length;
  return [...own, ...flags.map((flag) => pill(flag)), goesOn && pill("live", "background work")];
}

/** The cause of a task's failure is named. The code of a refusal is for programs. */
export function problem(error) {
  const cause = !(error instanceof Refusal) && error.code && error.code !== "exception" && words(error.code);
  return h("p.problem", { role: "alert" }, icon("bad"), h("span", cause && h("b.cause", cause), error.message));
}

// These two are kept current by the interval below.
export const when = (time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));
export const lasted = (from, to) => h("span", { "data-since": to ? null : from }, elapsed(from, to));

setInterval(() => {
  for (const element of document.querySelectorAll("time")) element.textContent = relative(element.dateTime);
  if (freshness.trouble) return; // Nobody knows whether it still runs.
  for (const element of document.querySelectorAll("[data-since]")) element.textContent = elapsed(element.dataset.since);
}, 1000);

/** Labelled values in a row. One that is empty is left out. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, content]) => content);
  return h(
    "dl.facts",
    given.map(([label, content]) => h("div", h("dt", label), h("dd", content))),
  );
}

export const spend = (usage, unpriced = []) => ({
  "Model requests": usage.requests && number(usage.requests),
  "Tool calls": usage.tool_calls && number(usage.tool_calls),
  Tokens: usage.total_tokens && `${number(usage.input_tokens)} in, ${number(usage.output_tokens)} out`,
  Cost: cost(usage.cost_usd, unpriced) + (unpriced.length ? ` (${unpriced.join(", ")})` : ""),
});

export function table(headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  const body = h(
    "tbody",
    rows.map((cells) =>
      h(
        "tr",
        cells.map((cell) => h("td", cell)),
      ),
    ),
  );
  return h("div.scroll", h("table", head, body));
}

export function tabs(label, current, links) {
  const tab = ([name, href]) =>
    h("a", { href, "data-key": name, "aria-current": name === current ? "page" : null }, name);
  return h("nav.tabs", { "aria-label": label }, Object.entries(links).map(tab));
}

/** A long text is cut until asked for, since laying out megabytes would freeze the page. */
export function longText(selector, text) {
  const element = h(selector, text.slice(0, SHOWN_CHARACTERS));
  const rest = text.length - SHOWN_CHARACTERS;
  if (rest > 0) element.append(button("more", `Show ${number(rest)} more characters`, () => fill(element, text)));
  return element;
}

const json = (content) => longText("pre.json", JSON.stringify(content, null, 2));
const isProse = (content) => typeof content === "string" && content.trim() !== "";

function* filesIn(content) {
  if (!content || typeof content !== "object") return;
  if (typeof content.name === "string" && content.media_type && /^[0-9a-f]{64}$/.test(content.file_id)) yield content;
  else for (const part of Object.values(content)) yield* filesIn(part);
}

function download({ name, file_id: id, size }) {
  const label = `Download ${name}${Number.isInteger(size) ? ` (${counted(size, "byte")})` : ""}`;
  const element = button("more", label, async () => {
    try {
      const href = URL.createObjectURL(await bytesOf(id));
      h("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      element.replaceWith(problem(error));
    }
  });
  return element;
}

/** A button for each file that a JSON value refers to. */
export function downloads(content) {
  const files = [...filesIn(content)].slice(0, SHOWN_FILES);
  return files.length > 0 && h("div.actions", files.map(download));
}

/** Any JSON value, with every field. `exact` puts texts in quotes, for the arguments of a call. */
export function value(content, exact = false) {
  const buttons = downloads(content);
  return buttons ? h("div.stack", fields(content, exact), buttons) : fields(content, exact);
}

function fields(content, exact) {
  const leaf = (field) => (isProse(field) && !exact ? longText("div.prose", field) : json(field));
  const entries = isObject(content) ? Object.entries(content) : [];
  if (!entries.length || entries.length > SHOWN_FIELDS) return leaf(content);
  const row = ([name, field]) => [
    h("dt", name && name === name.trim() ? name : JSON.stringify(name)),
    h("dd", leaf(field)),
  ];
  return h("dl.fields", entries.map(row));
}

/** A value with a switch to its JSON. */
export function inspected(content, exact = false) {
  const shown = h("div.scroll", value(content, exact));
  const toggle = button("quiet", "JSON", () => {
    toggle.ariaPressed = toggle.ariaPressed !== "true";
    fill(shown, toggle.ariaPressed === "true" ? json(content) : value(content, exact));
  });
  toggle.ariaPressed = false;
  return h("div.inspected", toggle, shown);
}

/** It closes unconfirmed when the address or the person changes, so it never acts on what is not on screen. */
export function confirm(title, consequence, label) {
  return new Promise((resolve) => {
    const open = new AbortController();
    const onclose = () => {
      open.abort();
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
    const cancel = () => dialog.close();
    const choices = [button("", "Cancel", cancel), button("danger", label, () => dialog.close("yes"))];
    const content = [h("h2", title), h("p", consequence), h("div.actions", choices)];
    const dialog = h("dialog", { onclose, "aria-label": title }, content);
    addEventListener("hashchange", cancel, { signal: open.signal });
    identity.addEventListener("change", cancel, { signal: open.signal });
    document.body.append(dialog);
    dialog.showModal();
  });
}
