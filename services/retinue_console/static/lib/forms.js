// A form for a value, from its JSON Schema. It needs styles/forms.css.
//
//   const form = schemaForm(schema, {}, { draft, onchange });
//   page.append(form.element);   // Not a <form>, so it can go inside one.
//   form.refuse(["amount"], text);   // Shows the service's complaint by a top field. False if there is none such.
//   const value = form.read();   // Or it marks the faulty fields, focuses the first, and throws, naming them.
//
// An untouched form gives back the very value that it was given, unless something required is missing. A default is
// shown, and left for the service to apply. With no schema, the fields follow the value.
//
// Options: `label` names a value that is not an object. `exact` labels fields with their keys as they are spelt.
// `draft` is a plain object in which the form keeps all that was typed, faults too, calling `onchange` each time.
// Store it as JSON, and give it to a new form of the same schema and value to carry on.

import { fill, h } from "./dom.js";
import { parseExact } from "./exact-json.js";
import * as fields from "./fields.js";
import { counted, words } from "./format.js";
import { branchesOf, isFile, isOf, resolve, takesFile, typeOf } from "./schemas.js";
import { button } from "./widgets.js";

const DEEPEST = 8;
const MOST_PARTS = 100;
const KINDS = { string: "Text", number: "A number", integer: "A whole number", boolean: "Yes or no", array: "A list" };
const ANYTHING = ["string", "number", "boolean", "array", "object"].map((type) => ({ type }));
let lastId = 0;

export function schemaForm(schema, value, { label = "Value", exact = false, draft = {}, onchange = () => {} } = {}) {
  const form = { root: schema, exact, draft, onchange, marks: new Map() };
  const top = field(form, [], { schema, given: value, label, isRequired: true });

  function read() {
    const faults = [];
    const result = top.read(faults);
    if (!faults.length) return result;
    faults[0].control.focus();
    throw new Error(`Check ${[...new Set(faults.map((one) => one.label))].slice(0, 5).join(", ")}.`);
  }

  const refuse = ([name], message) => (form.marks.get(name)?.(message), form.marks.has(name));
  return { element: h("div.form", top.element), read, refuse };
}

/** {element, read(faults)} for the value at `path`. `given` and what is read are undefined if it is left out. */
function field(form, path, wanted) {
  const [key, schema] = [JSON.stringify(path), resolve(wanted.schema, form.root)];
  const all = branchesOf(schema, form.root);
  const slot = {
    ...wanted,
    form,
    path,
    schema,
    isNullable: all.some((one) => one.type === "null"),
    get state() {
      return form.draft[key];
    },
    keep(state) {
      if (state === undefined) delete form.draft[key];
      else form.draft[key] = state;
      form.onchange();
    },
  };
  const branches = branchesFor(slot, all);
  const isGroup = ({ type, ...rest }) => type === "object" && rest.properties && !takesFile(rest);
  const mayBeAbsent = slot.isNullable || (!slot.isRequired && slot.given === undefined);
  if (branches.length > 1 || (mayBeAbsent && isGroup(branches[0]))) return framed(slot, union(slot, branches));
  slot.schema = branches[0];
  return framed(slot, partsFor(slot));
}

/** A value that does not fit its schema still gets a field that can hold it. */
function branchesFor({ given = null, schema: { description } }, all) {
  const branches = all.filter((one) => one.type !== "null");
  const isOpen = !branches.length || branches.some((one) => !one.type && !one.enum);
  if (given === null) return isOpen ? ANYTHING : branches;
  const isDecimal = branches.map((one) => one.type).join() === "number,string"; // As pydantic writes one.
  if (!isOpen && !isDecimal && branches.some((one) => isOf(one, given))) return branches;
  if (isDecimal && isOf(branches[0], given)) return [branches[0]];
  return [{ type: typeOf(given), description }];
}

function partsFor(slot) {
  const { schema, given, path } = slot;
  if (schema.enum) return fields.choice(slot, schema.enum);
  if (schema.type === "string") return fields.isMoment(slot) ? fields.moment(slot) : fields.text(slot);
  if (schema.type === "number" || schema.type === "integer") return fields.numeric(slot);
  if (schema.type === "boolean") return fields.flag(slot);
  if (takesFile(schema) || isFile(given)) return fields.file(slot);
  if (path.length > DEEPEST || Object.keys(given ?? {}).length > MOST_PARTS) return fields.json(slot);
  if (schema.type === "array") return schema.prefixItems ? tuple(slot) : list(slot);
  if (schema.type !== "object") return fields.json(slot);
  return schema.properties ? record(slot) : list(slot);
}

/** Adds the label, the description and the place for a complaint. Parts have a `control`, or else `content`. */
function framed(slot, { control, content, extra, hint, read }) {
  const id = `field-${++lastId}`;
  const said = [!takesFile(slot.schema) && slot.schema.description, hint].filter(Boolean).join(" ");
  const help = said && h("p.hint", { id: `${id}-hint` }, said);
  const complaint = h("p.fault", { id: `${id}-fault` });
  const described = `${help ? help.id : ""} ${complaint.id}`.trim();
  const optional = !slot.isRequired && control?.type !== "checkbox" && h("span.optional", "optional");
  let element;
  if (control) {
    Object.assign(control, { id, ariaRequired: slot.isRequired && !slot.isNullable });
    control.setAttribute("aria-describedby", described);
    control.addEventListener("input", () => mark(null));
    const name = h("div.caption", h("label", { for: id }, slot.label), optional);
    element = h(control.type === "checkbox" ? "div.field.flag" : "div.field", name, control, help || null, extra);
  } else if (slot.isBare || (!slot.path.length && slot.schema.type === "object")) element = h("div.group", content);
  else {
    const legend = h("legend", slot.label, " ", optional);
    element = h("fieldset.group", { "aria-describedby": described }, legend, help || null, content);
  }
  element.append(complaint);

  function mark(message) {
    fill(complaint, message);
    if (control) control.ariaInvalid = message ? true : null;
  }

  if (slot.path.length === 1) slot.form.marks.set(slot.path[0], mark);

  function readMarking(faults) {
    mark(null);
    try {
      return read(faults);
    } catch (error) {
      if (!(error instanceof fields.Fault)) throw error;
      mark(error.message);
      faults.push({ label: slot.label, control: control ?? element.querySelector("input, textarea, select, button") });
    }
  }

  return { element, read: readMarking };
}

const child = ({ form, path }, step, wanted) => field(form, [...path, step], { isRequired: true, ...wanted });
const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);

/** What was given, if nothing in it has changed. */
const orGiven = (value, given) => (JSON.stringify(value) === JSON.stringify(given) ? given : value);

/** Object.fromEntries would move the keys that are numbers. */
function objectOf(entries) {
  const given = entries.filter(([name, value]) => name !== undefined && value !== undefined);
  return parseExact(`{${given.map((pair) => pair.map((one) => JSON.stringify(one)).join(":"))}}`);
}

function labelOf(name, { title } = {}, exact) {
  if (exact || !name) return name || '""';
  const plain = words(name).replace(/^./, (first) => first.toUpperCase());
  return title && title.toLowerCase() !== plain.toLowerCase() ? title : plain;
}

function record(slot) {
  const { properties, required = [], additionalProperties } = slot.schema;
  const given = slot.given ?? {};
  const parts = new Map();
  for (const name of new Set([...Object.keys(properties), ...Object.keys(given), ...required])) {
    const schema = own(properties, name) ?? additionalProperties;
    const label = labelOf(name, schema, slot.form.exact);
    parts.set(name, child(slot, name, { schema, label, given: own(given, name), isRequired: required.includes(name) }));
  }
  function read(faults) {
    const values = new Map([...parts].map(([name, part]) => [name, part.read(faults)]));
    const entries = [...new Set([...Object.keys(given), ...parts.keys()])].map((name) => [name, values.get(name)]);
    return orGiven(objectOf(entries), slot.given);
  }
  return { content: [...parts.values()].map((part) => part.element), read };
}

function tuple(slot) {
  const { schema, given, label, isRequired, isNullable } = slot;
  if (given ? given.length !== schema.prefixItems.length : !isRequired || isNullable) return fields.json(slot);
  const part = (one, at) => child(slot, at, { schema: one, given: given?.[at], label: `${label} ${at + 1}` });
  const parts = schema.prefixItems.map(part);
  const read = (faults) => parts.map((one) => one.read(faults));
  return { content: parts.map((one) => one.element), read: (faults) => orGiven(read(faults), given) };
}

/** A list, or an object whose keys are free. Its state is the ids of its rows, of which the first were given. */
function list(slot) {
  const { type, items, additionalProperties, minItems = 0, maxItems = Infinity } = slot.schema;
  const [isNamed, given] = [type === "object", Object.entries(slot.given ?? {})];
  const [rows, holder] = [new Map(), h("div.group")];
  const keep = () => slot.keep({ ids: [...rows.keys()], next });
  let next = slot.state?.next ?? given.length; // An id is never used again, since the draft may hold its text.

  function addRow(id) {
    const [name, value] = given[id] ?? [];
    const label = isNamed ? (name === undefined ? "Value" : labelOf(name, {}, true)) : `${slot.label} ${id + 1}`;
    const key = isNamed && !given[id] && child(slot, `${id} name`, { schema: { type: "string" }, label: "Name" });
    const part = child(slot, id, { schema: isNamed ? additionalProperties : items, given: value, label });
    const remove = button("quiet", "Remove", () => (rows.delete(id), row.remove(), keep(), add.focus()));
    const row = h("div.member", h("div.group", key && key.element, part.element), remove);
    remove.ariaLabel = `Remove ${part.element.querySelector("label, legend").textContent.trim()}`;
    rows.set(id, (faults) => [key ? key.read(faults) : name, part.read(faults)]);
    return holder.appendChild(row);
  }

  function read(faults) {
    const entries = [...rows.values()].map((row) => row(faults));
    if (!entries.length && !slot.given && (slot.isNullable || !slot.isRequired)) return fields.blank(slot);
    const value = orGiven(isNamed ? objectOf(entries) : entries.map(([, one]) => one), slot.given);
    if (value === slot.given) return value;
    const names = entries.map(([name]) => name).filter((name) => name !== undefined);
    fields.demand(new Set(names).size === names.length, "Two of these have the same name.");
    fields.demand(entries.length >= minItems, `Give at least ${counted(minItems, "item")}.`);
    fields.demand(entries.length <= maxItems, `Give at most ${counted(maxItems, "item")}.`);
    return value;
  }

  const add = button("add", `Add to ${slot.label}`, () => {
    addRow(next++).querySelector("input, textarea, select, button").focus();
    keep();
  });
  for (const id of slot.state?.ids ?? given.keys()) addRow(id);
  const fallback = slot.given === undefined && Object.keys(slot.schema.default ?? {}).length > 0;
  return { content: [holder, add], read, hint: fallback && `If empty: ${fields.spoken(slot.schema.default)}` };
}

/** A choice of which form the value takes, and the fields of that one. So a schema may refer to itself. */
function union(slot, branches) {
  const { given = null, isNullable, isRequired } = slot;
  const name = (one) =>
    one.enum ? "One of a list" : takesFile(one) ? "A file" : (KINDS[one.type] ?? one.title ?? "Named values");
  const hasAll = (one) => (one.required ?? []).every((key) => own(given, key) !== undefined);
  const fitting = branches.filter((one) => given !== null && isOf(one, given));
  const mayBeAbsent = isNullable || !isRequired || slot.given === null;
  const first = given === null ? (mayBeAbsent ? -1 : 0) : branches.indexOf(fitting.find(hasAll) ?? fitting[0]);
  const control = h(
    "select.short",
    { oninput: () => (slot.keep(Number(control.value) === first ? undefined : Number(control.value)), show()) },
    mayBeAbsent && h("option", { value: -1 }, slot.given === undefined && slot.schema.default ? "Default" : "None"),
    branches.map((one, index) => h("option", { value: index }, branches.length > 1 ? name(one) : "Fill in")),
  );
  const extra = h("div.group.branch");
  let part;

  function show() {
    const index = Number(control.value);
    const { description, default: _, ...schema } = branches[index] ?? {};
    const wanted = { schema, given: index === first ? slot.given : undefined, isBare: true };
    part = index < 0 ? null : child(slot, index, { ...wanted, label: `${slot.label} (${name(schema).toLowerCase()})` });
    fill(extra, part?.element);
  }

  control.value = slot.state ?? first;
  show();
  const absent = () => (first < 0 && slot.given === null ? null : fields.blank({ ...slot, schema: {} }));
  return { control, extra, read: (faults) => (part ? part.read(faults) : absent()) };
}
