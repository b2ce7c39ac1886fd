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
  abort_requested: "aborting",
  queued: "limit",
};

export function timeline(follow, live, task = null) {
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
  return growingList(follow, h("ol.timeline"), "session.history", { session: live.id, task }, draw);
}

export function historyPart(signal, live) {
  const follow = (...work) => live.follow(signal, () => live.pulse, ...work);
  return h("div.card.padded", timeline(follow, live));
}
