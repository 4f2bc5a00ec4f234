// A form control for each type. A field is `{element, read}`, where `read()` gives JSON text or
// throws. It is text because a JavaScript number cannot hold every 64-bit integer.

import { button, html, select } from "./dom.js";
import { DTYPES, FILLS, generateTensor } from "./tensors.js";
import { holdsTensor } from "./types.js";

const EXAMPLES = new Map([
  ["int", "1"],
  ["float", "1.0"],
  ["number", "1"],
  ["complex", '{"real": 1, "imag": 0}'],
  ["List", "[]"],
  ["Dict", "{}"],
  ["Device", "cpu"],
]);

/** `initial` is the argument's default, or undefined if it has none. */
export function fieldFor(type, label, initial) {
  if (type.name === "Optional") return optionalField(type, label, initial);
  if (type.name === "Tensor") return tensorField(label, initial);
  if (type.name === "bool") return boolField(label, initial);
  if (type.name === "str") return stringField(label, initial);
  if (type.name === "Tuple") return tupleField(type, label, initial);
  const isCollection = type.name === "List" || type.name === "Dict";
  if (isCollection && holdsTensor(type) && initial === undefined)
    return collectionField(type, label);
  return jsonField(
    label,
    initial === undefined ? (EXAMPLES.get(type.name) ?? "") : toJson(initial),
  );
}

function textInput(label, value, attributes = {}) {
  return html("input", { "aria-label": label, value, spellcheck: "false", ...attributes });
}

function stringField(label, initial = "") {
  const element = html("textarea", { "aria-label": label, rows: 1 }, initial);
  return { element, read: () => JSON.stringify(element.value) };
}

function boolField(label, initial = false) {
  const element = select(label, ["false", "true"]);
  element.value = String(initial);
  return { element, read: () => element.value };
}

function jsonField(label, text) {
  const element = textInput(label, text, { placeholder: "JSON" });
  return { element, read: () => checkedJson(element.value, label) };
}

function optionalField(type, label, initial) {
  const inner = fieldFor(type.parts[0], label, initial ?? undefined);
  const onchange = () => (inner.element.hidden = isNone.checked);
  const attributes = {
    type: "checkbox",
    "aria-label": `${label} is None`,
    checked: initial == null,
  };
  const isNone = html("input", { ...attributes, onchange });
  onchange();
  return {
    element: html("div.stack", html("label.inline", isNone, "None"), inner.element),
    read: () => (isNone.checked ? "null" : inner.read()),
  };
}

function tupleField(type, label, initial) {
  const fields = type.parts.map((part, i) => fieldFor(part, `${label}[${i}]`, initial?.[i]));
  const rows = fields.map((field, i) =>
    html("div.item", html("code.muted", `[${i}]`), field.element),
  );
  return {
    element: html("div.stack.nested", rows),
    read: () => `[${fields.map((field) => field.read()).join(", ")}]`,
  };
}

/** A list or a dict, whose items can be added and removed. */
function collectionField(type, label) {
  const isDict = type.name === "Dict";
  const items = new Set();
  const rows = html("div.stack");
  let added = 0;

  function add() {
    const itemLabel = `${label}[${added++}]`;
    const key = isDict && textInput(`${itemLabel} key`, "", { placeholder: "key", class: "key" });
    const item = { key, field: fieldFor(type.parts.at(-1), itemLabel) };
    const remove = () => items.delete(item) && row.remove();
    const remover = button("×", remove, { class: "quiet", "aria-label": `Remove ${itemLabel}` });
    const row = html("div.item", key, item.field.element, remover);
    items.add(item);
    rows.append(row);
  }

  function read() {
    const texts = [...items].map(
      ({ key, field }) => (key ? `${JSON.stringify(key.value)}: ` : "") + field.read(),
    );
    return isDict ? `{${texts.join(", ")}}` : `[${texts.join(", ")}]`;
  }

  add();
  const adder = button("+ Add an item", add, { class: "quiet", "aria-label": `Add to ${label}` });
  return { element: html("div.stack.nested", rows, adder), read };
}

function tensorField(label, initial) {
  const source = select(`${label} source`, [...FILLS.keys(), "values"], showControls);
  const shape = textInput(`${label} shape`, "1, 4");
  const shapeBox = html("label.prefixed", html("span", "shape"), shape);
  const dtype = select(`${label} dtype`, DTYPES);
  const attributes = { "aria-label": `${label} values`, rows: 2, spellcheck: "false" };
  const values = html(
    "textarea",
    attributes,
    initial ? toJson(initial.data) : "[[1.0, 2.0, 3.0, 4.0]]",
  );
  const element = html("div.stack", html("div.tensor", source, shapeBox, dtype), values);

  function showControls() {
    shapeBox.hidden = source.value === "values";
    values.hidden = !shapeBox.hidden;
  }

  function read() {
    if (source.value !== "values")
      return generateTensor(label, source.value, shape.value, dtype.value);
    const data = checkedJson(values.value, label);
    return data.startsWith("{") ? data : `{"dtype": "${dtype.value}", "data": ${data}}`;
  }

  if (initial) [source.value, dtype.value] = ["values", initial.dtype];
  showControls();
  return { element, read };
}

/** A bare word, such as NaN or an enum's member, stands for the string. */
function checkedJson(typed, label) {
  const text = typed.trim();
  if (!text) throw new Error(`${label} needs a value.`);
  try {
    JSON.parse(text);
    return text;
  } catch (error) {
    if (/^-?[A-Za-z_][\w:]*$/.test(text)) return JSON.stringify(text);
    throw new Error(`${label} is not valid JSON: ${error.message}`);
  }
}

function toJson(value) {
  return JSON.stringify(value, (_, item) => (typeof item === "bigint" ? JSON.rawJSON(item) : item));
}
