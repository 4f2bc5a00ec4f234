// Shows what a method returned. A large tensor or list is summarised; the download has it all.

import { parseJson } from "./api.js";
import { badge, button, html } from "./dom.js";
import { shortened, whole } from "./format.js";

const MOST_ITEMS = 50;
const MOST_ROWS = 8;
const MOST_COLUMNS = 12;
const LONGEST_STRING = 10_000;

/** `reply` is the JSON text of a reply that has a `stack`. */
export function resultView(reply, caption) {
  const saver = button("Download JSON", () => download(reply), { class: "quiet" });
  const value = valueView(parseJson(reply).stack[0]);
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
  const rows = shown.map(([key, item]) => [html("dt", key), html("dd", valueView(item))]);
  return [html("dl.entries", rows), more];
}

function scalarText(value) {
  if (typeof value === "string") return JSON.stringify(shortened(value, LONGEST_STRING));
  return value === null ? "None" : String(value);
}

function tensorView({ dtype, shape, data }) {
  const elements = [data].flat(shape.length);
  const width = shape.at(-1) || 1;
  const rows = [];
  for (let start = 0; start < elements.length && rows.length < MOST_ROWS; start += width) {
    const cells = elements.slice(start, start + Math.min(width, MOST_COLUMNS));
    const cut = width > MOST_COLUMNS && html("td.muted", "…");
    rows.push(
      html(
        "tr",
        cells.map((cell) => html("td", elementText(cell, dtype))),
        cut,
      ),
    );
  }
  const hiddenRows = elements.length / width - rows.length;
  return html(
    "div.tensor-value",
    html(
      "div",
      badge(`${dtype}[${shape.join(", ")}]`, "accent"),
      html("span.muted", summary(elements, dtype)),
    ),
    html("div.scroll", html("table", rows)),
    hiddenRows > 0 && html("p.muted", `and ${whole(hiddenRows)} more rows`),
  );
}

function elementText(element, dtype) {
  if (Array.isArray(element))
    return `(${element.map((part) => elementText(part, "float")).join(", ")})`;
  const isRounded = typeof element === "number" && dtype.includes("float");
  return String(isRounded ? Number(element.toPrecision(5)) : element);
}

function summary(elements, dtype) {
  if (elements.length <= MOST_COLUMNS || !/float|int/.test(dtype)) return "";
  const finite = elements.filter((element) => typeof element !== "string");
  const notFinite =
    finite.length < elements.length && `${whole(elements.length - finite.length)} not finite`;
  if (!finite.length) return notFinite;
  const least = finite.reduce((a, b) => (b < a ? b : a));
  const most = finite.reduce((a, b) => (b > a ? b : a));
  const mean = finite.reduce((sum, element) => sum + Number(element), 0) / finite.length;
  const parts = [
    `min ${elementText(least, dtype)}`,
    `mean ${elementText(mean, "float")}`,
    `max ${elementText(most, dtype)} at ${elements.indexOf(most)}`,
  ];
  return [...parts, notFinite].filter(Boolean).join(" · ");
}
