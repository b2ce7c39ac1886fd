// The periods that the overview offers. Each is so many buckets of the local clock, of which the last holds now.

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const TIME = { hour: "numeric", minute: "2-digit" };
const DATE = { month: "short", day: "numeric" };

export const PERIODS = {
  "1h": { name: "Last hour", every: 5 * MINUTE, count: 12, short: TIME },
  "24h": { name: "Last 24 hours", every: HOUR, count: 24, short: TIME },
  "7d": { name: "Last 7 days", every: DAY, count: 7, short: { weekday: "short" } },
  "30d": { name: "Last 30 days", every: DAY, count: 30, short: DATE },
};

export function startOf({ every, count }) {
  const start = new Date();
  if (every === DAY) return new Date(start.getFullYear(), start.getMonth(), start.getDate() - count + 1).toISOString();
  const minutes = start.getMinutes() % (every / MINUTE);
  const past = (minutes * MINUTE + start.getSeconds()) * 1000 + start.getMilliseconds();
  return new Date(start - past - (count - 1) * every * 1000).toISOString();
}

/** A bucket's short and long names. A day is named by its middle, which a change of the clocks leaves on its date. */
export function namesOf({ every, short }, since, place) {
  const at = new Date(Date.parse(since) + (place + (every === DAY ? 0.5 : 0)) * every * 1000);
  return [short, { ...DATE, ...(every === DAY ? { weekday: "short" } : TIME) }].map((how) =>
    at.toLocaleString("en", how),
  );
}
