// Whether what the page shows is still live. Each `poll` reports here, so a view that polls needs nothing more.

const troubles = new Map();

/** Fires "change". `trouble` is the oldest {message, since}, where `since` is the last good read's time, or null. */
export const freshness = new (class extends EventTarget {
  get trouble() {
    return [...troubles.values()].sort((a, b) => (a.since ?? Infinity) - (b.since ?? Infinity))[0] ?? null;
  }

  /** `source` is any key. A trouble of null says that it is well again, or gone. */
  report(source, trouble) {
    if (trouble) troubles.set(source, trouble);
    else if (!troubles.delete(source)) return;
    this.dispatchEvent(new Event("change"));
  }
})();
