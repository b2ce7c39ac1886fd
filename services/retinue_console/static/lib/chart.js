// Stacked columns in SVG. Widths are percentages, so the chart fits any screen and its type stays the same size.

import { h, inert } from "./dom.js";

const [HEIGHT, TOP, BOTTOM] = [200, 16, 24];
const PLOT = HEIGHT - TOP - BOTTOM;
const THINNEST = 2; // What is not zero is never drawn as nothing.
const LABELS = 4;
// Each series has a texture as well as a colour.
const TEXTURES = ["", "M0 6L6 0", "M3 2.5v1", "M0 0L6 6", "M0 3h6", "M3 0v6"];

function s(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().map((child) => (child instanceof Node ? child : inert(child))));
  return element;
}

const texture = (d, series) =>
  s(
    "pattern",
    { id: `series-${series}`, class: `series-${series}`, width: 6, height: 6, patternUnits: "userSpaceOnUse" },
    s("rect", { width: 6, height: 6 }),
    s("path", { d }),
  );
const block = (series, box) => s("rect", { ...box, fill: `url(#series-${series})` });

/** It takes its texture from the chart beside it. */
export const swatch = (series) =>
  s("svg", { class: "swatch", "aria-hidden": true }, block(series, { width: 14, height: 14, rx: 3 }));

/** Round numbers from 0 to at least `most`. Counts have whole steps. */
function ticksTo(most, isCount) {
  const rough = Math.max(most / 4, isCount ? 1 : 0);
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((n) => n >= rough);
  return Array.from({ length: Math.ceil(most / step - 1e-9) + 1 }, (_, n) => n * step);
}

/** A column is {label, title, values, isMarked}, with a value for each series. `write` gives a tick's text. */
export function columnChart(description, columns, write, isCount) {
  const most = Math.max(...columns.map(({ values }) => values.reduce((sum, value) => sum + value, 0)));
  const ticks = most > 0 ? ticksTo(most, isCount) : [0];
  const heightOf = (value) => (value && (value / ticks.at(-1)) * PLOT) || 0;
  const across = (place) => `${(100 * place) / columns.length}%`;
  const stride = columns.length > 7 ? Math.ceil(columns.length / LABELS) : 1;

  function rule(tick) {
    const y = TOP + PLOT - heightOf(tick);
    return [s("line", { x2: "100%", y1: y, y2: y }), s("text", { x: -8, y: y + 4, class: "tick" }, write(tick))];
  }

  function column({ label, title, values, isMarked }, place) {
    let y = TOP + PLOT;
    const blocks = values.flatMap((value, series) => {
      const height = Math.max(heightOf(value), THINNEST);
      return value > 0 ? block(series, { x: across(place + 0.14), width: across(0.72), y: (y -= height), height }) : [];
    });
    const x = across(place + 0.5);
    return s(
      "g",
      {},
      s("title", {}, title),
      s("rect", { class: "lane", x: across(place), width: across(1), y: TOP, height: PLOT }),
      blocks,
      isMarked ? s("text", { x, y: y - 3, class: "mark" }, "+") : [],
      (place - (stride >> 1)) % stride ? [] : s("text", { x, y: HEIGHT - 6 }, label),
    );
  }

  const parts = [s("defs", {}, TEXTURES.map(texture)), ...ticks.flatMap(rule), ...columns.map(column)];
  const gutter = `${Math.max(...ticks.map((tick) => write(tick).length)) + 1}ch`;
  return h(
    "div.chart",
    { "--gutter": gutter },
    s("svg", { role: "img", "aria-label": description, height: HEIGHT }, parts),
  );
}
