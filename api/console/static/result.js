// Shows what a method returned. A large tensor or list is summarised; the download has it all.

import { parseJson } from "./api.js";
import { button, html } from "./dom.js";
import { shortened, whole } from "./format.js";
import { tensorView } from "./tensor_views.js";

const MOST_ITEMS = 50;
const LONGEST_STRING = 10_000;

/** `reply` is the JSON text of a reply that has a `stack`. */
export function resultView(reply, caption) {
  const saver = button("Download JSON", () => download(reply), { class: "quiet" });
  const value = valueView(parseJson(withMarkedKeys(reply)).stack[0]);
  return [html("div.value", value), html("div.caption", html("span.muted", caption), saver)];
}

function download(reply) {
  const href = URL.createObjectURL(new Blob([reply], { type: "application/json" }));
  html("a", { href, download: "result.json" }).click();
  URL.revokeObjectURL(href);
}

const isPlain = (value) => value === null || typeof value !== "object";
const isTensor = (value) =>
  typeof value.dtype === "string" && Array.isArray(value.shape) && "data" in value;

function valueView(value) {
  if (isPlain(value)) return html("code.scalar", scalarText(value));
  if (isTensor(value)) return tensorView(value);
  const entries = Object.entries(value);
  const shown = entries.slice(0, MOST_ITEMS);
  const more =
    entries.length > shown.length &&
    html("p.muted", `and ${whole(entries.length - shown.length)} more`);
  if (Array.isArray(value) && value.every(isPlain)) {
    return [html("code.scalar", `[${shown.map(([, item]) => scalarText(item)).join(", ")}]`), more];
  }
  if (!entries.length) return html("code.scalar", "{}");
  const rows = shown.map(([key, item]) => [html("dt", unmarked(key)), html("dd", valueView(item))]);
  return [html("dl.entries", rows), more];
}

function scalarText(value) {
  if (typeof value === "string") return JSON.stringify(shortened(value, LONGEST_STRING));
  return value === null ? "None" : String(value);
}

/** JavaScript puts an object's numeric keys first and in order, so those get a mark. */
function withMarkedKeys(json) {
  return json.replace(/"(?:[^"\\]|\\.)*"(:?)/g, (text, colon) =>
    colon && /^"\d+"/.test(text) ? `"\\u0000${text.slice(1)}` : text,
  );
}

const unmarked = (key) => key.replace(/^\0(?=\d+$)/, "");
