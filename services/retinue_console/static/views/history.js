// What happened, oldest first: to a whole session, or to one task.

import { h } from "../lib/dom.js";
import { duration, taskLink, words } from "../lib/format.js";
import { growingList } from "../lib/pages.js";
import { toneOf } from "../lib/widgets.js";

const AS_STATUS = {
  opened: "person",
  escalated: "person",
  decided: "completed",
  expired: "failed",
  claimed: "running",
};

export function timeline(live, task = null) {
  function line({ at, event, detail, task: about }) {
    const title = new Date(at).toLocaleString();
    return h(
      `li.${toneOf(AS_STATUS[event] ?? event)}`,
      h("span.offset", { title }, `+${duration(Date.parse(at) - Date.parse(live.summary.started))}`),
      h("span.dot"),
      h(
        "p",
        h("strong", words(event)),
        !task && about && h("a", { href: taskLink(live.id, about) }, `#${about}`),
        h("span", detail),
      ),
    );
  }

  const draw = (page, skip) => page.events.slice(skip).map(line);
  return growingList(h("ol.timeline"), "session.history", { session: live.id, task }, draw);
}

export function historyPart(live) {
  const { element, update } = timeline(live);
  return { element: h("div.card.padded", element), update };
}
