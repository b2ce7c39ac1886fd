// Spend over a period, by agent, model or label: a chart, and the same figures as tables.

import { read } from "../lib/api.js";
import { columnChart, swatch } from "../lib/chart.js";
import { h, paint } from "../lib/dom.js";
import { capital, compact, counted, dollars, number } from "../lib/format.js";
import { namesOf, startOf } from "../lib/periods.js";
import { poll } from "../lib/poll.js";
import { empty, loading, problem, table } from "../lib/widgets.js";

const PERIOD = 15_000;
const SERIES = 5; // The keys that a bucket tells apart. One more series has the rest.
const NOTHING = { usage: { cost_usd: 0, total_tokens: 0, requests: 0, tool_calls: 0 }, unpriced: { models: [] } };
const AXIS_DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumSignificantDigits: 3 });

const isUnpriced = ({ unpriced }) => Boolean(unpriced.requests || unpriced.total_tokens);
const count = (field, name) => ({
  name,
  of: (row) => row.usage[field],
  write: (row) => number(row.usage[field]),
  tick: (value) => compact(value) || "0",
});
const MEASURES = {
  cost: {
    name: "Cost",
    of: (row) => row.usage.cost_usd,
    write: (row) => [dollars(row.usage.cost_usd), isUnpriced(row) && "unpriced"].filter(Boolean).join(" + ") || "$0",
    tick: (value) => AXIS_DOLLARS.format(value).replace(/\.\d$/, "$&0"),
  },
  tokens: count("total_tokens", "Tokens"),
  requests: count("requests", "Model requests"),
  calls: count("tool_calls", "Tool calls"),
};

export function spendPart(signal, choose) {
  const option = (value, name) => h("option", { value }, name);
  const by = h("select", { onchange: () => choose({ by: by.value }) });
  const measures = Object.entries(MEASURES).map(([value, { name }]) => option(value, name));
  const measure = h("select", { onchange: () => choose({ show: measure.value }) }, measures);
  const [chart, figures, everyKey] = [h("div.stack"), h("div"), h("div")];
  const overTime = h("details", h("summary", "The chart as a table"), figures);
  const all = h("details", h("summary", "Every row"), everyKey);
  let [labels, chosen, polling] = [[], {}, null];

  function offer(keys) {
    labels = keys;
    const given = polling.by.startsWith("label:") ? [polling.by.slice(6)] : [];
    paint(by, [...new Set([...labels, ...given])].sort(), (names) => [
      option("agent", "Agent"),
      option("model", "Model"),
      names.map((name) => option(`label:${name}`, `Label: ${name}`)),
    ]);
    by.value = polling.by;
  }

  function draw() {
    const { report, since, within, error } = polling;
    const hasSpent = Boolean(report?.rows.length);
    // Until one is chosen, it is the first that has anything to show.
    const first = hasSpent && Object.keys(MEASURES).find((key) => MEASURES[key].of(report.total) > 0);
    measure.value = Object.hasOwn(MEASURES, chosen.show) ? chosen.show : first || "cost";
    [overTime.hidden, all.hidden] = [!hasSpent, !hasSpent || report.rows.length <= SERIES + 1];
    if (!report) return paint(chart, [error?.message], () => (error ? problem(error) : loading()));
    if (!hasSpent) return paint(chart, null, () => empty("Nothing was spent in this period", "Try a longer one."));
    const [how, series, spans] = [MEASURES[measure.value], seriesOf(report), spansOf(report, since, within)];
    const shown = [report, since, measure.value];
    paint(chart, shown, () => [
      summary(report.total),
      picture(report, how, series, spans),
      legend(report, series, how),
    ]);
    paint(figures, shown, () => tableOverTime(how, series, spans));
    paint(everyKey, shown, () => [
      totals(
        report.by,
        report.rows.map((row) => [row.key ?? restOf(report.by), row]),
        how,
      ),
      report.is_cut && h("p.muted", "These are the costliest 1,000. The total counts the others too."),
    ]);
  }

  function show(within, query) {
    chosen = query;
    const wanted = /^(model|label:.+)$/s.test(query.by ?? "") ? query.by : "agent";
    if (polling?.within !== within || polling.by !== wanted) {
      polling?.life.abort();
      const own = (polling = { within, by: wanted, life: new AbortController() });
      async function load() {
        const since = startOf(within);
        Object.assign(own, { report: await read("spend.list", { by: wanted, since, every: within.every }), since });
        draw();
      }
      poll(AbortSignal.any([signal, own.life.signal]), PERIOD, load, (error) => ((own.error = error), draw()));
    }
    offer(labels);
    draw();
  }

  const controls = h("div.choices", h("label", "Show", measure), h("label", "By", by));
  return { element: h("div.stack.spend", controls, chart, overTime, all), show, offer };
}

const restOf = (by) => (by === "model" ? "No model" : "Without the label");

function sumOf(rows) {
  const add = (part, field) => [field, rows.reduce((sum, row) => sum + (row[part][field] ?? 0), 0)];
  const sums = (part) => Object.fromEntries(Object.keys(NOTHING.usage).map((field) => add(part, field)));
  return { usage: sums("usage"), unpriced: sums("unpriced") };
}

/** Each with its `place` among the chart's textures, and its sum over the buckets. */
function seriesOf({ by, rows, buckets }) {
  const keys = rows.map((row) => row.key).filter((key) => key !== null);
  const within = (key) => buckets.flatMap((bucket) => bucket.rows.filter((row) => row.key === key));
  const one = (key, place, name) => ({ key, place, name, sum: sumOf(within(key)) });
  const rest = one(null, SERIES, keys.length > SERIES ? "All the others" : restOf(by));
  return [...keys.slice(0, SERIES).map((key, place) => one(key, place, key)), ...(within(null).length ? [rest] : [])];
}

/** Every bucket of the period, those without spend too. This browser's clock may be behind, so there may be more. */
function spansOf({ buckets }, since, within) {
  const placeOf = (bucket) => Math.round((Date.parse(bucket.start) - Date.parse(since)) / (within.every * 1000));
  const spent = new Map(buckets.map((bucket) => [placeOf(bucket), bucket.rows]));
  return Array.from({ length: Math.max(within.count - 1, ...spent.keys()) + 1 }, (_, place) => {
    const [[label, name], rows] = [namesOf(within, since, place), spent.get(place) ?? []];
    return { label, name, rows, sum: sumOf(rows), of: ({ key }) => rows.find((row) => row.key === key) ?? NOTHING };
  });
}

function summary(total) {
  const { usage, unpriced } = total;
  const used = [
    counted(usage.total_tokens, "token"),
    counted(usage.requests, "model request"),
    counted(usage.tool_calls, "tool call"),
  ];
  const models = unpriced.models.length ? ` to ${unpriced.models.join(", ")}` : "";
  const left = `${counted(unpriced.requests, "request")}${models} (${counted(unpriced.total_tokens, "token")})`;
  return h(
    "div",
    h("p.total", h("strong", capital(MEASURES.cost.write(total))), h("span.muted", used.join(" · "))),
    isUnpriced(total) && h("p.unpriced", `The cost leaves out ${left}, for which no price is set.`),
  );
}

function picture({ by, total }, how, series, spans) {
  const isCost = how === MEASURES.cost;
  const columns = spans.map((span) => {
    const values = Array(SERIES + 1).fill(0);
    for (const one of series) values[one.place] = how.of(span.of(one));
    const lines = series
      .filter((one) => span.of(one) !== NOTHING)
      .map((one) => `${one.name}: ${how.write(span.of(one))}`);
    return {
      label: span.label,
      title: [span.name, ...lines].join("\n"),
      values,
      isMarked: isCost && isUnpriced(span.sum),
    };
  });
  const description = `${how.name} over time, by ${by.replace(":", " ")}. The tables below have the same figures.`;
  const note = `Usage counts at the time when its session started.${isCost && isUnpriced(total) ? " + marks unpriced usage." : ""}`;
  return h("figure", columnChart(description, columns, how.tick, !isCost), h("figcaption.muted", note));
}

function totals(by, rows, chosen) {
  const all = Object.values(MEASURES);
  const cells = ([name, row]) => [name, ...all.map((how) => how.write(row))];
  const element = table([capital(by.replace("label:", "")), ...all.map((how) => how.name)], rows.map(cells));
  element.classList.add("totals");
  for (const row of element.querySelectorAll("tr")) row.cells[all.indexOf(chosen) + 1].classList.add("chosen");
  return scrollable(element, "Totals");
}

const legend = ({ by }, series, how) =>
  totals(
    by,
    series.map((one) => [h("span.series", swatch(one.place), one.name), one.sum]),
    how,
  );

function tableOverTime(how, series, spans) {
  const cells = (span) => [span.name, ...series.map((one) => how.write(span.of(one))), how.write(span.sum)];
  const element = table(
    ["From", ...series.map((one) => one.name), "Total"],
    spans.filter((span) => span.rows.length).map(cells),
  );
  return scrollable(element, `${how.name} over time`);
}

/** On a phone a table may scroll by itself, which the keyboard must be able to do too. */
const scrollable = (element, label) => Object.assign(element, { tabIndex: 0, role: "group", ariaLabel: label });
