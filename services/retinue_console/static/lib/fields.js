// The fields of lib/forms.js that hold one value. Each takes a slot, and gives {control, read, hint?, extra?}.

import { upload } from "./api.js";
import { fill, h, inert } from "./dom.js";
import { numberOf, parseExact } from "./exact-json.js";
import { counted } from "./format.js";
import { button } from "./widgets.js";

const KEYBOARDS = { email: "email", uri: "url", url: "url" };
const MOMENTS = {
  date: /^\d{4}-\d\d-\d\d$/,
  time: /^\d\d:\d\d(:\d\d)?$/,
  "date-time": /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d{1,3})?)?(Z|[+-]\d\d:\d\d)?$/,
};

export class Fault extends Error {}

export function demand(holds, complaint) {
  if (!holds) throw new Fault(complaint);
}

export function spoken(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (value === null) return "None";
  return typeof value === "string" && value ? value : JSON.stringify(value);
}

/** What a field that is left empty stands for. */
export function blank({ given, isNullable, isRequired, schema }, complaint = "Fill this in.") {
  if (isNullable && (isRequired || given !== undefined)) return null;
  if (schema.type === "string" && !schema.format && !schema.minLength && given !== undefined) return "";
  demand(!isRequired, complaint);
  return undefined;
}

/** A control whose text is `shown` until it is touched. Only what was touched goes through `convert`. */
function typed(slot, control, shown, convert) {
  const { given, schema } = slot;
  if (given === undefined && (schema.default ?? "") !== "") control.placeholder = inert(spoken(schema.default));
  control.value = shown;
  const untouched = control.value; // As the browser spells it.
  control.value = slot.state ?? untouched;
  control.addEventListener("input", () => slot.keep(control.value === untouched ? undefined : control.value));
  function read() {
    demand(!control.validity.badInput, "Complete this, or clear it.");
    if (control.value === untouched && given !== undefined) return given;
    return control.value === "" ? blank(slot) : convert(control.value);
  }
  return { control, read };
}

// Always a textarea, which grows: an input would drop the line breaks of what is pasted into it.
export function text(slot) {
  const { minLength = 0, maxLength = Infinity, format } = slot.schema;
  const given = slot.given ?? "";
  const rows = Math.min(given.split("\n").length + Math.floor(given.length / 60), 12);
  const control = h("textarea", { rows, inputmode: KEYBOARDS[format], autocapitalize: "off" });
  const spelled = [...new Set(given)].filter((mark) => inert(mark) !== mark);
  const hasReturns = given.includes("\r\n") && !/(?<!\r)\n/.test(given);
  return typed(slot, control, inert(given), (written) => {
    let value = spelled.reduce((all, mark) => all.replaceAll(inert(mark), mark), written);
    if (hasReturns) value = value.replaceAll("\n", "\r\n");
    demand([...value].length >= minLength, `Write at least ${counted(minLength, "character")}.`);
    demand([...value].length <= maxLength, `Write at most ${counted(maxLength, "character")}.`);
    return value;
  });
}

const significant = (digits) => digits.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

function readNumber(written, { type, minimum, maximum, exclusiveMinimum: above, exclusiveMaximum: below }) {
  // Some phones offer only a comma for the point. Before three digits it could as well mark thousands.
  const plain = written.trim().replace(/^\+/, "").replace(/,(?!\d{3}$)/, ".");
  const example = type === "integer" ? "1200" : "1200.50";
  demand(/^-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(plain), `Write a number in plain digits, such as ${example}.`);
  const [value, whole] = [Number(plain), /^(-?\d+)(\.0*)?$/.exec(plain)?.[1]];
  demand(whole || type !== "integer", "Write a whole number.");
  demand(!(value < numberOf(minimum)), `It must be at least ${spoken(minimum)}.`);
  demand(!(value > numberOf(maximum)), `It must be at most ${spoken(maximum)}.`);
  demand(!(value <= numberOf(above)), `It must be more than ${spoken(above)}.`);
  demand(!(value >= numberOf(below)), `It must be less than ${spoken(below)}.`);
  if (whole && !Number.isSafeInteger(value) && JSON.rawJSON) return JSON.rawJSON(String(BigInt(whole)));
  demand(significant(String(value)) === significant(plain), "That has too many digits to be kept exactly.");
  return value;
}

export function numeric(slot) {
  const { given = null, schema } = slot;
  const shown = given === null ? "" : JSON.stringify(given);
  // A phone's keypad may have no minus.
  const needsMinus = shown.startsWith("-") || numberOf(schema.minimum) < 0 || numberOf(schema.maximum) <= 0;
  const inputmode = needsMinus ? "text" : schema.type === "integer" ? "numeric" : "decimal";
  return typed(slot, h("input.short", { inputmode, autocomplete: "off" }), shown, (one) => readNumber(one, schema));
}

export const isMoment = ({ schema, given }) =>
  Object.hasOwn(MOMENTS, schema.format) && ((given ?? null) === null || MOMENTS[schema.format].test(given));

export function moment(slot) {
  const [{ format }, given] = [slot.schema, slot.given ?? ""];
  const control = h("input.short", { type: format.replace("date-time", "datetime-local") });
  const whole = (written) => (/(^|T)\d\d:\d\d$/.test(written) ? `${written}:00` : written);
  if (format !== "date-time" || (given && !/(Z|[+-]\d\d:\d\d)$/.test(given))) return typed(slot, control, given, whole);
  const at = new Date(given);
  const local = given && new Date(at - at.getTimezoneOffset() * 60_000).toISOString().slice(0, -1);
  const field = typed(slot, control, local, (written) => new Date(written).toISOString().replace(".000", ""));
  return { ...field, hint: `In your time zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.` };
}

export function choice(slot, values) {
  const { given, schema, isRequired, isNullable } = slot;
  const isForced = given === undefined && isRequired && !isNullable && values.length === 1;
  const place = isForced ? 0 : values.findIndex((one) => JSON.stringify(one) === JSON.stringify(given));
  const unset = given === undefined && "default" in schema ? `Default: ${spoken(schema.default)}` : "None";
  const mayBeEmpty = isNullable || !isRequired;
  const control = h(
    "select.short",
    (mayBeEmpty || place < 0) && h("option", { value: "" }, mayBeEmpty ? unset : "Choose…"),
    values.map((one, index) => h("option", { value: index }, spoken(one))),
  );
  const field = typed(slot, control, place < 0 ? "" : place, (index) => values[index]);
  const isUnchosen = () => control.value === "" && given !== null;
  return { control, read: () => (isUnchosen() ? blank({ ...slot, schema: {} }, "Choose one.") : field.read()) };
}

export function flag(slot) {
  const shown = slot.given ?? slot.schema.default;
  if (typeof shown !== "boolean" || slot.isNullable) return choice(slot, [true, false]);
  const control = h("input", { type: "checkbox", oninput: () => slot.keep(isTouched() ? !shown : undefined) });
  const isTouched = () => control.checked !== shown;
  control.checked = slot.state ?? shown;
  return { control, read: () => (isTouched() || slot.isRequired ? control.checked : slot.given) };
}

export function json(slot) {
  const shown = slot.given === undefined ? "" : inert(JSON.stringify(slot.given, null, 2));
  const control = h("textarea.code", { rows: 3, spellcheck: false, autocapitalize: "off" });
  const field = typed(slot, control, shown, (written) => {
    try {
      return parseExact(written);
    } catch {
      throw new Fault("This is not JSON. Put text in double quotes, and check the commas and brackets.");
    }
  });
  return { ...field, hint: "Written as JSON." };
}

/** A file is stored as soon as it is chosen, so the value is only its reference. */
export function file(slot) {
  const extra = h("p.chosen", { role: "status" });
  const current = () => (slot.state === undefined ? slot.given : slot.state);
  let [sending, trouble] = [null, null];

  function show() {
    const remove = current() && button("quiet", "Remove", () => (slot.keep(null), (control.value = ""), show()));
    fill(extra, sending ? `Sending ${sending.name}…` : (trouble ?? [current()?.name, remove]));
  }

  async function onchange() {
    const chosen = control.files[0];
    if (!chosen) return;
    [sending, trouble] = [chosen, null];
    show();
    const stored = await upload(chosen).catch((error) => error);
    if (sending !== chosen) return;
    if (stored instanceof Error) trouble = `${chosen.name} was not stored. ${stored.message} Choose it again.`;
    else slot.keep(stored);
    [sending, control.value] = [null, ""];
    show();
  }

  function read() {
    demand(!sending, "Wait until the file has been sent.");
    demand(!trouble, "Choose the file again.");
    return current() ?? blank(slot, "Choose a file.");
  }

  const control = h("input", { type: "file", onchange });
  show();
  return { control, extra, read };
}
