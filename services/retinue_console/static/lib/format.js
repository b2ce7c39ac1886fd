// Numbers, times and addresses as people read them.

import { isObject } from "./dom.js";
import { numberOf, parseExact } from "./exact-json.js";

const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "m"],
  [1, "s"],
];

export const number = new Intl.NumberFormat("en").format;
export const compact = (count) => (count ? COMPACT.format(count) : "");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const cost = (amount, unpriced = []) =>
  [dollars(amount), unpriced.length && "unpriced"].filter(Boolean).join(" + ");
export const words = (name) => name.replaceAll("_", " ");
export const capital = (text) => text[0].toUpperCase() + text.slice(1);

/** No cost reads as nothing, however small. */
export function dollars(given) {
  const amount = numberOf(given);
  return amount ? `$${amount < 0.01 ? SMALL.format(amount) : amount.toFixed(amount < 1 ? 4 : 2)}` : "";
}

/** Of a task or an agent. Only its session is known to have asked the `unpriced` models. */
export function costOfPart({ cost_usd: amount, total_tokens: tokens }, unpriced) {
  if (!unpriced.length || !tokens) return dollars(amount);
  return dollars(amount) ? `at least ${dollars(amount)}` : "unpriced";
}

/** A mission's input reads as its fields, unless it was cut short. */
export function briefOf({ kind, brief }) {
  const input = kind === "mission" && brief && !brief.endsWith("…") && parseExact(brief);
  const field = ([name, value]) => `${name}: ${typeof value === "string" && value ? value : JSON.stringify(value)}`;
  return isObject(input) ? Object.entries(input).map(field).join(" · ") : brief;
}

export function duration(milliseconds) {
  const seconds = Math.max(milliseconds, 0) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 10) return `${seconds.toFixed(1)}s`;
  const place = UNITS.findIndex(([size]) => seconds >= size);
  const [[size, unit], smaller] = UNITS.slice(place);
  const rest = smaller && Math.floor((seconds % size) / smaller[0]);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${smaller[1]}` : ""}`;
}

export const elapsed = (from, to) => duration((to ? Date.parse(to) : Date.now()) - Date.parse(from));

export function relative(time) {
  const ahead = Date.parse(time) - Date.now();
  const seconds = Math.round(Math.abs(ahead) / 1000);
  if (seconds < 2) return "just now";
  const span = seconds < 60 ? `${seconds}s` : duration((seconds - (seconds % 60)) * 1000);
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

export const sessionLink = (session, ...rest) => ["#/sessions", encodeURIComponent(session), ...rest].join("/");
export function sessionsLink(filters) {
  const query = String(new URLSearchParams(Object.entries(filters).filter(([, value]) => value)));
  return `#/sessions${query && `?${query}`}`;
}
export const taskLink = (session, task) => sessionLink(session, "tasks", task);
export const requestLink = (id) => `#/requests/${encodeURIComponent(id)}`;
