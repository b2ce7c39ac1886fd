// Work that repeats for as long as a view is on screen.

const SHORTEST_REST = 200;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function visible() {
  while (document.hidden)
    await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
}

/**
 * Runs `work` now and then every `period` ms, never twice at once. The function that it returns asks for a run sooner.
 * It rests at least as long as a run took, so one page cannot keep the system busy.
 */
export function poll(signal, period, work, onError = () => {}) {
  let wake;
  (async () => {
    while (!signal.aborted) {
      const woken = new Promise((resolve) => (wake = resolve));
      const began = performance.now();
      await work().catch((error) => signal.aborted || onError(error));
      await sleep(Math.min(Math.max(performance.now() - began, SHORTEST_REST), period));
      await Promise.race([woken, sleep(period)]);
      await visible();
    }
  })();
  return () => wake();
}
