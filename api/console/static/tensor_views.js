// A tensor in a result: as a table, a picture, a curve or its top entries.

import { badge, fill, html, select, svg } from "./dom.js";
import { counted, whole } from "./format.js";
import { pictureLayout } from "./tensor_files.js";

const MOST_ROWS = 8;
const ROW_CHARACTERS = 54; // as many as the card is sure to have room for
const FEWEST_TO_SUMMARISE = 13;
const TOP = 10;
const LONGEST_PICTURE_SIDE = 8192;

const chosenViews = new Map(); // by dtype and shape, so that a choice outlives its result

export function tensorView({ dtype, shape, data }) {
  const tensor = { dtype, shape, elements: [data].flat(shape.length) };
  const views = new Map([["table", table]]);
  if (tensor.elements.length > 1 && !dtype.startsWith("complex")) {
    const layout = pictureLayout(shape);
    const sides = layout ? [layout.width, layout.height] : [0];
    if (sides.every((side) => side > 1 && side <= LONGEST_PICTURE_SIDE)) views.set("image", image);
    views.set("curve", curve).set("top entries", topEntries);
  }
  const kind = `${dtype}[${shape.join(", ")}]`;
  const content = html("div.stack");
  const choice = select("View as", [...views.keys()], draw);

  function draw() {
    chosenViews.set(kind, choice.value);
    fill(content, views.get(choice.value)(tensor));
  }

  choice.value = chosenViews.get(kind) ?? "table";
  draw();
  const heading = html(
    "div.caption",
    html("span", badge(kind, "accent"), html("span.muted", summary(tensor))),
    views.size > 1 && choice,
  );
  return html("div.tensor-value", heading, content);
}

function table({ dtype, shape, elements }) {
  const width = shape.at(-1) || 1;
  const height = elements.length / width;
  const rows = Array.from({ length: Math.min(height, MOST_ROWS) }, (_, row) =>
    elements
      .slice(row * width, row * width + Math.min(width, ROW_CHARACTERS))
      .map((element) => elementText(element, dtype)),
  );
  const longest = Math.max(1, ...rows.flat().map((text) => text.length));
  const columns = Math.min(width, Math.max(Math.floor(ROW_CHARACTERS / (longest + 2.5)), 1));
  const cells = (row) => [
    row.slice(0, columns).map((text) => html("td", text)),
    columns < width && html("td.muted", "…"),
  ];
  const cuts = [
    rows.length < height && `${rows.length} of ${counted(height, "row")}`,
    columns < width && height > 0 && `${columns} of ${counted(width, "column")}`,
  ].filter(Boolean);
  const body = rows.map((row) => html("tr", cells(row)));
  return [
    html("div.scroll", html("table", body)),
    cuts.length > 0 && html("p.muted", `The first ${cuts.join(" and ")}`),
  ];
}

function image({ dtype, shape, elements }) {
  const { channels, height, width, placeOf } = pictureLayout(shape);
  const first = elements.slice(0, channels * height * width).map(Number);
  const [least, most] = dtype === "uint8" && channels === 3 ? [0, 255] : rangeOf(first);
  const pixels = new ImageData(width, height);
  pixels.data.fill(255);
  for (let pixel = 0; pixel < height * width; pixel++) {
    for (let colour = 0; colour < 3; colour++) {
      const element = first[placeOf(pixel, colour % channels)];
      pixels.data[pixel * 4 + colour] = (255 * (element - least)) / (most - least || 1);
    }
  }
  const canvas = html("canvas", { width, height, role: "img", "aria-label": "The result's image" });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return [
    canvas,
    caption(first, elements, "image", `black is ${rounded(least)}, white ${rounded(most)}`),
  ];
}

function curve(tensor) {
  const line = firstLine(tensor).map(Number);
  const [least, most] = rangeOf(line);
  const steps = line.map((value, i) => {
    if (!Number.isFinite(value)) return "";
    const [x, y] = [(1000 * i) / (line.length - 1), (100 * (most - value)) / (most - least || 1)];
    return `${Number.isFinite(line[i - 1]) ? "L" : "M"}${x.toFixed(2)},${y.toFixed(2)}`;
  });
  const frame = { viewBox: "0 -2 1000 104", preserveAspectRatio: "none" };
  const names = { role: "img", "aria-label": "The result's curve" };
  return [
    svg("svg.curve", { ...frame, ...names }, svg("path", { d: steps.join("") })),
    caption(line, tensor.elements, "row", `from ${rounded(least)} to ${rounded(most)}`),
  ];
}

function topEntries(tensor) {
  const line = firstLine(tensor);
  const numbers = line.map(Number);
  const [min, max] = rangeOf(numbers);
  const places = [...numbers.keys()].filter((i) => !Number.isNaN(numbers[i]));
  const best = places.sort((i, j) => numbers[j] - numbers[i]).slice(0, TOP);
  const rows = best.map((i) => {
    const cells = [
      String(i),
      elementText(line[i], tensor.dtype),
      html("meter", { min, max, value: numbers[i] }),
    ];
    return html(
      "tr",
      cells.map((cell) => html("td", cell)),
    );
  });
  return [
    html("table", rows),
    caption(line, tensor.elements, "row", "by index, the largest first"),
  ];
}

/** Along the last axis that has a length. */
const firstLine = ({ shape, elements }) =>
  elements.slice(
    0,
    shape.findLast((size) => size > 1),
  );

function caption(shown, elements, noun, remark) {
  const count = elements.length / shown.length;
  return html(
    "p.muted",
    `${count > 1 ? `The first of ${counted(count, noun)}` : `One ${noun}`}, ${remark}`,
  );
}

function rangeOf(numbers) {
  const finite = numbers.filter(Number.isFinite);
  if (!finite.length) return [0, 0];
  return [finite.reduce((a, b) => Math.min(a, b)), finite.reduce((a, b) => Math.max(a, b))];
}

/** To five digits, but never losing one before the point. */
function rounded(number) {
  return Math.abs(number) >= 1e5 ? Math.round(number) : Number(number.toPrecision(5));
}

function elementText(element, dtype) {
  if (Array.isArray(element))
    return `(${element.map((part) => elementText(part, "float")).join(", ")})`;
  const isRounded = typeof element === "number" && dtype.includes("float");
  return String(isRounded ? rounded(element) : element);
}

function summary({ elements, dtype }) {
  if (elements.length < FEWEST_TO_SUMMARISE || !/float|int/.test(dtype)) return "";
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
