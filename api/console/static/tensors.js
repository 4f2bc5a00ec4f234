// Makes up tensors that are too large to type.

import { whole } from "./format.js";

const MOST_ELEMENTS = 2 ** 24;

export const DTYPES = [
  "float32",
  "float64",
  "float16",
  "bfloat16",
  "int64",
  "int32",
  "int16",
  "int8",
  "uint8",
  "bool",
  "complex64",
  "complex128",
];

/** Random floats are normal. Random integers are 0 or 1, which suits both ids and masks. */
export const FILLS = new Map([
  ["random", (isWhole) => (isWhole ? Math.round(Math.random()) : normal())],
  ["zeros", () => 0],
  ["ones", () => 1],
  ["0, 1, 2…", (_, index) => index],
]);

/** The tensor as JSON text. */
export function generateTensor(label, fillName, shapeText, dtype) {
  const sizes = shapeText.split(/[\s,x×()[\]]+/).filter(Boolean);
  if (!sizes.every((size) => /^\d+$/.test(size))) {
    throw new Error(`The shape of ${label} must be whole numbers, such as 1, 3, 224, 224.`);
  }
  const shape = sizes.map(Number);
  const length = shape.reduce((product, size) => product * size, 1);
  if (length > MOST_ELEMENTS) {
    throw new Error(
      `${label} would have ${whole(length)} elements; the console makes up to ${whole(MOST_ELEMENTS)}.`,
    );
  }
  const [valueAt, isWhole] = [FILLS.get(fillName), /int|bool/.test(dtype)];
  const numbers = Array.from({ length }, (_, index) => valueAt(isWhole, index));
  const data = dtype.startsWith("complex") ? numbers.flatMap((real) => [real, 0]) : numbers;
  return JSON.stringify({ dtype, shape, data });
}

/** By Box and Muller's method, to four places, which keeps the request small. */
function normal() {
  const radius = Math.sqrt(-2 * Math.log(1 - Math.random()));
  return Math.round(radius * Math.cos(2 * Math.PI * Math.random()) * 1e4) / 1e4;
}
