// A list that only grows at its end, read page by page: a transcript or a history.

import { read } from "./api.js";
import { fill, h } from "./dom.js";
import { button, problem } from "./widgets.js";

const AT_ONCE = 500;

/**
 * `update` reads the last page again and adds what is new. `draw(page, skip)` gives the elements for a page's items
 * from `skip` on, one each. A full page waits for a click, which bounds what the browser holds.
 */
export function growingList(list, verb, query, draw) {
  const foot = h("div.foot");
  let [after, shown, isWaiting] = [null, 0, false];
  let [isReading, isStale] = [false, false];
  let wanted = AT_ONCE;

  async function readOn() {
    const page = await read(verb, { ...query, after });
    const added = draw(page, shown);
    list.append(...added);
    shown += added.length;
    fill(foot);
    if (!page.cursor) return;
    [after, shown] = [page.cursor, 0];
    if (list.childElementCount < wanted) return readOn();
    isWaiting = true;
    fill(foot, button("", "Show more", more));
  }

  async function update() {
    isStale = true;
    if (isReading) return;
    isReading = true;
    while (isStale && !isWaiting) {
      isStale = false;
      await readOn().catch((error) => fill(foot, problem(error)));
    }
    isReading = false;
  }

  function more() {
    [isWaiting, wanted] = [false, list.childElementCount + AT_ONCE];
    update();
  }

  return { element: h("div", list, foot), update };
}
