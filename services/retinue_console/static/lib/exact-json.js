// JSON as it was written. JSON.parse alone rounds large integers, turns 1.0 into 1, and moves keys that are numbers.

import { isObject } from "./dom.js";

const STRING = /"([^"\\]*(?:\\.[^"\\]*)*)"(\s*:)?/g;

/** JSON.stringify and Object.entries give the result back as it came. Take a number from it with `numberOf`. */
export function parseExact(text) {
  const hasNumberedKeys = /"\d+"\s*:/.test(text);
  const marked = hasNumberedKeys ? text.replace(STRING, (all, key, colon) => (colon ? `"_${key}":` : all)) : text;
  return JSON.parse(marked, (_, value, { source } = {}) => {
    if (typeof value === "number" && source && source !== String(value)) return JSON.rawJSON(source);
    return hasNumberedKeys && isObject(value) ? inOrder(value) : value;
  });
}

function inOrder(marked) {
  const entries = Object.entries(marked).map(([key, value]) => [key.slice(1), value]);
  return new Proxy(Object.fromEntries(entries), { ownKeys: () => entries.map(([key]) => key) });
}

export const numberOf = (value) => Number(value?.rawJSON ?? value);
