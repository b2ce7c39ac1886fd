// The agents and missions that can be started: their list, and the page of one.

import { read } from "../lib/api.js";
import { fill, h, paint } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { empty, loading, problem } from "../lib/widgets.js";
import { startForm } from "./start-form.js";

const PERIOD = 10_000;
const SEARCHED_FROM = 8;

const plain = (goal) => goal.replace(/\{\{\s*(.*?)\s*\}\}/g, "‹$1›"); // A mission's has placeholders.

/** Keeps `element` filled from the deployed agents and missions, of which `draw` hears each time they are read. */
export function watchDeployed(signal, element, draw) {
  let hasRead = false;
  fill(element, loading());
  async function load() {
    draw(await read("agents.list"));
    hasRead = true;
  }
  poll(signal, PERIOD, load, (error) => hasRead || paint(element, error.message, () => problem(error)));
}

export function startView(signal) {
  const list = h("div.stack");
  const search = h("input", { type: "search", "aria-label": "Find", placeholder: "Find", hidden: "", oninput: draw });
  let deployed;

  function draw() {
    const { agents, missions } = deployed;
    const matches = (one) => `${one.name} ${one.description}`.toLowerCase().includes(search.value.trim().toLowerCase());
    search.hidden = agents.length + missions.length < SEARCHED_FROM && !search.value;
    paint(list, [agents.filter(matches), missions.filter(matches)], ([some, others]) => {
      if (some.length + others.length) return [group("Agents", "agent", some), group("Missions", "mission", others)];
      if (search.value) return h("div.card", empty("Nothing matches", "Try another word."));
      return h("div.card", empty("Nothing to start", "Agents and missions appear here once they are deployed."));
    });
  }

  watchDeployed(signal, list, (all) => ((deployed = all), draw()));
  return { title: "Start", element: h("div.page.narrow.start", h("header.spread", h("h1", "Start"), search), list) };
}

function group(title, kind, all) {
  const item = ({ name, description }) =>
    h(
      "li",
      h(
        "a.card",
        { href: `#/start/${kind}/${encodeURIComponent(name)}` },
        h("b", name),
        h("span.muted", plain(description)),
      ),
    );
  return all.length > 0 && h("section.part", { "aria-label": title }, h("h2", title), h("ul.startable", all.map(item)));
}

export function startOneView(signal, kind, name) {
  const [about, content] = [h("p.muted.prose"), h("div")];
  watchDeployed(signal, content, (all) => {
    const one = all[`${kind}s`].find((each) => each.name === name);
    fill(about, one && plain(one.description));
    const missing = () =>
      h("div.card", empty(`No such ${kind}`, "It may have been removed. Choose another from the list."));
    paint(content, [one?.input_schema], () => (one ? startForm(signal, kind, one) : missing()));
  });
  const crumbs = h("p.crumbs", h("a", { href: "#/start" }, "Start"), ` / ${kind === "agent" ? "Agent" : "Mission"}`);
  return {
    title: `Start ${name}`,
    element: h("div.page.narrow.start", h("header", crumbs, h("h1", name), about), content),
  };
}
