// Says, above every view, that what it shows is no longer live, and since when.

import { h, paint } from "../lib/dom.js";
import { freshness } from "../lib/freshness.js";

export function keepBanner(element) {
  freshness.addEventListener("change", () => {
    const { trouble } = freshness;
    document.body.classList.toggle("stale", trouble !== null);
    paint(element, trouble, () => trouble && notice(trouble));
  });
}

function notice({ message, since }) {
  const title = since ? `Not live since ${new Date(since).toLocaleTimeString()}.` : "Not live.";
  return h("p", h("strong", title), ` ${message} This page keeps trying.`);
}
