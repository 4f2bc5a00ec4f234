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
  "uint16",
  "uint32",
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

export function parseShape(text) {
  const sizes = text.split(/[\s,x×()[\]]+/).filter(Boolean);
  if (!sizes.every((size) => /^\d+$/.test(size))) {
    throw new Error("the shape must be whole numbers, such as 1, 3, 224, 224.");
  }
  return sizes.map(Number);
}

/** The number of elements, unless it is too many to send as JSON. */
export function checkedCount(shape) {
  const count = shape.reduce((product, size) => product * size, 1);
  if (count <= MOST_ELEMENTS) return count;
  throw new Error(`${whole(count)} elements are more than the console's ${whole(MOST_ELEMENTS)}.`);
}

export function generateTensor(fillName, shape, dtype) {
  const length = checkedCount(shape);
  const [valueAt, isWhole] = [FILLS.get(fillName), /int|bool/.test(dtype)];
  const numbers = Array.from({ length }, (_, index) => valueAt(isWhole, index));
  const data = dtype.startsWith("complex") ? numbers.flatMap((real) => [real, 0]) : numbers;
  return { dtype, shape, data };
}

/** By Box and Muller's method, to four places, which keeps the request small. */
function normal() {
  const radius = Math.sqrt(-2 * Math.log(1 - Math.random()));
  return Math.round(radius * Math.cos(2 * Math.PI * Math.random()) * 1e4) / 1e4;
}
