// A list that only grows at its end, read page by page: a transcript or a history.

import { readExact } from "./api.js";
import { h, paint } from "./dom.js";
import { button, loading, problem } from "./widgets.js";

const AT_ONCE = 500;

/**
 * `follow(work, onError)` keeps it current, as `LiveSession.follow` does, by reading the last page again.
 * `draw(page, skip)` gives the elements for a page's items from `skip` on, one each.
 * A full page waits for a click, which bounds what the browser holds.
 */
export function growingList(follow, list, verb, query, draw) {
  const foot = h("div.foot", loading());
  let [after, shown, wanted, isFull] = [null, 0, AT_ONCE, false];

  async function readOn() {
    while (!isFull) {
      const page = await readExact(verb, { ...query, after });
      const added = draw(page, shown);
      list.append(...added);
      shown += added.length;
      if (!page.cursor) break;
      [after, shown, isFull] = [page.cursor, 0, list.childElementCount >= wanted];
    }
    paint(foot, isFull, () => isFull && button("", "Show more", more));
  }

  function more() {
    [isFull, wanted] = [false, list.childElementCount + AT_ONCE];
    readAgain();
  }

  const readAgain = follow(readOn, (error) => paint(foot, error.message, () => problem(error)));
  return h("div", list, foot);
}
