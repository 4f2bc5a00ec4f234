// A form control for each type. A field is `{element, read}`, where `read()` gives JSON text or
// throws. It is text because a JavaScript number cannot hold every 64-bit integer.

import { button, html, select } from "./dom.js";
import { tensorField } from "./tensor_field.js";
import { checkedJson, toJson } from "./typed_json.js";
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

/**
 * `initial` is the argument's default, or undefined if it has none. `known` holds what the server
 * knows of the tensors in it, each with the `keys` that lead there from here.
 */
export function fieldFor(type, label, initial, known) {
  if (type.name === "Optional") return optionalField(type, label, initial, known);
  if (type.name === "Tensor") return tensorField(label, initial, known[0]);
  if (type.name === "bool") return boolField(label, initial);
  if (type.name === "str") return stringField(label, initial);
  if (type.name === "Tuple") return tupleField(type, label, initial, known);
  const isCollection = type.name === "List" || type.name === "Dict";
  if (isCollection && holdsTensor(type) && initial === undefined)
    return collectionField(type, label, known);
  return jsonField(
    label,
    initial === undefined ? (EXAMPLES.get(type.name) ?? "") : toJson(initial),
  );
}

function inside(known, subscript) {
  const here = known.filter(({ keys }) => !keys.length || keys[0] === subscript);
  return here.map((tensor) => ({ ...tensor, keys: tensor.keys.slice(1) }));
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

function optionalField(type, label, initial, known) {
  const inner = fieldFor(type.parts[0], label, initial ?? undefined, known);
  const onchange = () => (inner.element.hidden = isNone.checked);
  const attributes = {
    type: "checkbox",
    "aria-label": `${label} is None`,
    checked: initial == null && !known.some((tensor) => tensor.example_shape),
  };
  const isNone = html("input", { ...attributes, onchange });
  onchange();
  return {
    element: html("div.stack", html("label.inline", isNone, "None"), inner.element),
    read: () => (isNone.checked ? "null" : inner.read()),
  };
}

function tupleField(type, label, initial, known) {
  const fields = type.parts.map((part, i) =>
    fieldFor(part, `${label}[${i}]`, initial?.[i], inside(known, i)),
  );
  const rows = fields.map((field, i) =>
    html("div.item", html("code.muted", `[${i}]`), field.element),
  );
  return {
    element: html("div.stack.nested", rows),
    read: () => `[${fields.map((field) => field.read()).join(", ")}]`,
  };
}

/** A list or a dict, whose items can be added and removed. */
function collectionField(type, label, known) {
  const isDict = type.name === "Dict";
  const items = new Set();
  const rows = html("div.stack");
  const subscripts = [...new Set(known.map(({ keys }) => keys[0]))];
  let added = 0;

  function add(subscript) {
    const itemLabel = `${label}[${added++}]`;
    const key =
      isDict &&
      textInput(`${itemLabel} key`, subscript ?? "", { placeholder: "key", class: "key" });
    const tensors = inside(known, subscript ?? subscripts[0]);
    const item = { key, field: fieldFor(type.parts.at(-1), itemLabel, undefined, tensors) };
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

  for (const subscript of subscripts.length ? subscripts : [undefined]) add(subscript);
  const adder = button("+ Add an item", () => add(), {
    class: "quiet",
    "aria-label": `Add to ${label}`,
  });
  return { element: html("div.stack.nested", rows, adder), read };
}
