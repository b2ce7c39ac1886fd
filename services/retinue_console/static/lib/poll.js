// Work that repeats for as long as a view is on screen.

import { freshness } from "./freshness.js";

const SHORTEST_REST = 200;
const PATIENCE = 4000;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function visible() {
  while (document.hidden)
    await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
}

/**
 * Runs `work` now and then every `period` ms, never twice at once. The function that it returns asks for a run sooner.
 * It rests at least as long as a run took, so one page cannot keep the system busy.
 * While a run is overdue or has thrown, the banner says that the page is not live. So let `work` throw.
 */
export function poll(signal, period, work, onError = () => {}) {
  let wake;
  let since = null;
  const report = (message) => freshness.report(report, message && !signal.aborted ? { message, since } : null);
  signal.addEventListener("abort", () => report(null));

  async function run() {
    const overdue = setTimeout(() => report("The system is slow to answer."), PATIENCE);
    try {
      await work();
      since = Date.now();
      report(null);
    } catch (error) {
      // A refusal of the first read leaves nothing stale on the page, and is the view's to show.
      report(since || error.isOutage ? error.message : null);
      if (!signal.aborted) onError(error);
    } finally {
      clearTimeout(overdue);
    }
  }

  (async () => {
    while (!signal.aborted) {
      const woken = new Promise((resolve) => (wake = resolve));
      const began = performance.now();
      await run();
      await sleep(Math.min(Math.max(performance.now() - began, SHORTEST_REST), period));
      await Promise.race([woken, sleep(period)]);
      await visible();
    }
  })();
  return () => wake();
}
