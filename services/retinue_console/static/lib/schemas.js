// What a JSON Schema says about one value, in the terms that a form needs.

import { isObject } from "./dom.js";

const DEEPEST_REFERENCE = 20;

export const isFile = (value) => isObject(value) && typeof value.name === "string" && Boolean(value.file_id);

export function typeOf(value) {
  if (value === null || value === undefined) return "null";
  if (JSON.isRawJSON?.(value)) return "number";
  return Array.isArray(value) ? "array" : typeof value;
}

/** With its `$ref` and `allOf` folded in. What cannot be followed admits anything, and the service judges it. */
export function resolve(schema, root, depth = 0) {
  if (!isObject(schema) || depth > DEEPEST_REFERENCE) return {};
  const { $ref, allOf = [], ...own } = schema;
  const steps = $ref?.startsWith("#") ? $ref.split("/").slice(1) : null;
  const target = steps?.reduce((place, step) => place?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], root);
  return [...[target, ...allOf].map((part) => resolve(part, root, depth + 1)), own].reduce((all, part) => ({
    ...all,
    ...part,
    ...(all.properties && { properties: { ...all.properties, ...part.properties } }),
    ...(all.required && { required: [...all.required, ...(part.required ?? [])] }),
  }));
}

/** The forms that a value may take, each with one `type`, or an `enum`, or neither if anything will do. */
export function branchesOf(schema, root, depth = 0) {
  const { anyOf, oneOf, ...shared } = schema;
  const others = depth < DEEPEST_REFERENCE && !schema.properties && (anyOf ?? oneOf);
  if (others) {
    const all = others.flatMap((one) => branchesOf({ ...shared, ...resolve(one, root) }, root, depth + 1));
    const listed = all.flatMap((one) => one.enum ?? []);
    return [...(listed.length ? [{ ...shared, enum: listed }] : []), ...all.filter((one) => !one.enum)];
  }
  if ("const" in schema) return [{ ...shared, enum: [schema.const] }];
  if (schema.enum) return [shared];
  const implied = schema.properties ? "object" : (schema.items ?? schema.prefixItems) && "array";
  return [schema.type ?? implied].flat().map((type) => ({ ...shared, type }));
}

export const takesFile = ({ properties }) => Boolean(properties?.file_id && properties.name && properties.media_type);

/** Whether a value is of this branch, by its type and by the fields that tell objects apart. */
export function isOf(branch, value) {
  if (branch.enum) return branch.enum.some((one) => JSON.stringify(one) === JSON.stringify(value));
  if (branch.type === "integer") return /^-?\d+(\.0+)?$/.test(JSON.stringify(value));
  if (branch.type !== typeOf(value)) return false;
  if (branch.type !== "object") return true;
  if (takesFile(branch)) return isFile(value);
  const agrees = ([name, field]) => field?.const === undefined || (value[name] ?? field.const) === field.const;
  return Object.entries(branch.properties ?? {}).every(agrees);
}
