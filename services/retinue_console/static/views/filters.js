// The filters of the list of sessions. The address holds them, so a link, a reload and Back all keep them.

import { read, Refusal } from "../lib/api.js";
import { fill, h, icon, paint } from "../lib/dom.js";
import { capital, sessionsLink } from "../lib/format.js";
import { STATES } from "../lib/states.js";
import { tabs } from "../lib/widgets.js";

const TYPING_REST = 250;
const STATUSES = ["live", "blocked", "completed", "failed", "aborted", "faulted", "orphaned", "refused"];
const TYPED = {
  search: ["Search", "An id, or words of the brief or result"],
  name: ["Agent or mission", "Any"],
  label: ["Label", "tenant=acme"],
};
// Other views link here with these. Each shows as a chip that removes it.
const LINKED = {
  thread: (thread) => `In the thread ${thread}`,
  started_by: (person) => `Started by ${person}`,
  since: (time) => `Started since ${new Date(time).toLocaleString()}`,
  until: (time) => `Started before ${new Date(time).toLocaleString()}`,
  waits_for: (state) => `With a task: ${STATES[state] ?? state}`,
  under: (limit) => `Held by the ${limit}`,
};

export function filtersOf(query) {
  const names = ["status", ...Object.keys(TYPED), ...Object.keys(LINKED)];
  return Object.fromEntries(names.filter((name) => query.get(name)).map((name) => [name, query.get(name)]));
}

/** The fields of `sessions.list`. To a person, a session is live for as long as any of its work is. */
export function requestFor({ status, label, ...rest }) {
  if (status && !STATUSES.includes(status)) throw invalid("There is no such status. Choose one above.");
  const pairs = label?.split(/,(?=[^,=]+=)/).map((pair) => /^\s*([^=]+?)\s*=\s*(.*?)\s*$/s.exec(pair)?.slice(1));
  if (pairs?.includes(undefined)) throw invalid("Write a label with its value, as in tenant=acme.");
  const labels = pairs && JSON.stringify(Object.fromEntries(pairs));
  return { ...rest, labels, status: status === "live" ? "open" : status };
}

const invalid = (message) => new Refusal({ code: "invalid", message });

/** `onTyped` hears that the address has changed, which adds no step to the browser's history. */
export function filterBar(signal, onTyped) {
  const [statuses, chips, names] = [h("div"), h("div.actions"), h("datalist", { id: "startable" })];
  let [filters, timer] = [{}, null];

  function apply(event) {
    event?.preventDefault();
    clearTimeout(timer);
    if (signal.aborted) return;
    const typed = Object.fromEntries(inputs.map(({ name, value }) => [name, value.trim()]));
    const link = sessionsLink({ ...filters, ...typed });
    history.replaceState(null, "", link);
    onTyped(new URLSearchParams(link.split("?")[1]));
  }

  function show(chosen) {
    filters = chosen;
    clearTimeout(timer);
    for (const input of inputs) {
      if (input.value.trim() !== (filters[input.name] ?? "")) input.value = filters[input.name] ?? "";
    }
    const link = (status) => [capital(status ?? "all"), sessionsLink({ ...filters, status })];
    const links = Object.fromEntries([null, ...STATUSES].map(link));
    paint(statuses, filters, () => tabs("Status", capital(filters.status ?? "all"), links));
    paint(chips, filters, () => Object.keys(LINKED).map((name) => name in filters && chip(name)));
  }

  function chip(name) {
    const [text, href] = [LINKED[name](filters[name]), sessionsLink({ ...filters, [name]: null })];
    return h("a.button.chip", { href, "aria-label": `${text}. Remove this filter` }, text, icon("close"));
  }

  const oninput = () => (clearTimeout(timer), (timer = setTimeout(apply, TYPING_REST)));
  const plain = { type: "search", autocomplete: "off", autocapitalize: "off", spellcheck: false, maxlength: 256 };
  const inputs = Object.entries(TYPED).map(([name, [, placeholder]]) =>
    h("input", { ...plain, name, placeholder, oninput, list: name === "name" ? names.id : null }),
  );
  const fields = inputs.map((input) => h("label", TYPED[input.name][0], input));
  const form = h("form.filters", { role: "search", onsubmit: apply }, fields, names, h("button", { hidden: "" }));
  const suggest = ({ agents, missions }) => [...agents, ...missions].map(({ name }) => h("option", { value: name }));
  read("agents.list").then(
    (all) => fill(names, suggest(all)),
    () => {}, // A name can be typed all the same.
  );
  return { elements: [form, chips, statuses], show };
}
