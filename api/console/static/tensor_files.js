// Tensors from the user's own files: pictures and NumPy's .npy.

import { checkedCount } from "./tensors.js";

const MEANS = [0.485, 0.456, 0.406];
const DEVIATIONS = [0.229, 0.224, 0.225];

/** How a picture's byte becomes an element. */
export const SCALES = new Map([
  ["0 to 1", (byte) => byte / 255],
  ["ImageNet", (byte, channel) => (byte / 255 - MEANS[channel]) / DEVIATIONS[channel]],
  ["-1 to 1", (byte) => byte / 127.5 - 1],
  ["0 to 255", (byte) => byte],
]);

// For each of NumPy's codes, the dtype and how a DataView reads one number of it.
const NPY_TYPES = new Map([
  ["b1", ["bool", "Uint8"]],
  ["u1", ["uint8", "Uint8"]],
  ["u2", ["uint16", "Uint16"]],
  ["u4", ["uint32", "Uint32"]],
  ["i1", ["int8", "Int8"]],
  ["i2", ["int16", "Int16"]],
  ["i4", ["int32", "Int32"]],
  ["i8", ["int64", "BigInt64"]],
  ["f2", ["float16", "Float16"]],
  ["f4", ["float32", "Float32"]],
  ["f8", ["float64", "Float64"]],
]);

/** Gives `{tensor}` or `{picture}`, going by the content. */
export async function openTensorFile(file) {
  if ((await file.slice(1, 6).text()) === "NUMPY") {
    return { tensor: parseNpy(await file.arrayBuffer()) };
  }
  try {
    return { picture: await createImageBitmap(file) };
  } catch {
    throw new Error(`${file.name} is neither a .npy file nor a picture that this browser reads.`);
  }
}

function parseNpy(buffer) {
  const view = new DataView(buffer);
  const need = (bytes) => {
    if (bytes > buffer.byteLength) throw new Error("the .npy file is cut short.");
  };
  need(12);
  const isShort = view.getUint8(6) === 1;
  const start = isShort ? 10 + view.getUint16(8, true) : 12 + view.getUint32(8, true);
  need(start);
  const header = new TextDecoder("latin1").decode(buffer.slice(0, start));
  const [, order, code] = header.match(/'descr':\s*'([<>|])(\w+)'/) ?? [];
  const sizes = header.match(/'shape':\s*\((.*?)\)/)?.[1];
  const [dtype, reader] = NPY_TYPES.get(code) ?? [];
  if (!view[`get${reader}`] || sizes === undefined) {
    throw new Error("the .npy file must hold real numbers or booleans.");
  }
  const shape = (sizes.match(/\d+/g) ?? []).map(Number);
  const [length, width] = [checkedCount(shape), Number(code.slice(1))];
  need(start + length * width);
  const placeOf = /'fortran_order':\s*True/.test(header) ? columnMajor(shape) : (index) => index;
  const data = Array.from({ length }, (_, index) => {
    const number = view[`get${reader}`](start + placeOf(index) * width, order !== ">");
    if (dtype === "bool") return number !== 0;
    return typeof number === "number" && !Number.isFinite(number) ? String(number) : number;
  });
  return { dtype, shape, data };
}

/** From an element's place in row-major order to its place in column-major order. */
function columnMajor(shape) {
  return (index) => {
    let place = 0;
    for (const size of shape.toReversed()) {
      [place, index] = [place * size + (index % size), Math.floor(index / size)];
    }
    return place;
  };
}

/** How a shape holds pictures, with the place of a pixel's channel in the first, or else null. */
export function pictureLayout(shape) {
  if (shape.length < 2 || shape.includes(0)) return null;
  const [a, b, c] = [1, ...shape].slice(-3);
  if ((c === 3 || c === 1) && a > 3) {
    return { channels: c, height: a, width: b, placeOf: (pixel, channel) => pixel * c + channel };
  }
  const channels = a === 3 ? 3 : 1;
  return { channels, height: b, width: c, placeOf: (pixel, channel) => channel * b * c + pixel };
}

/** The picture, stretched to the shape, and repeated along any axes before its own. */
export function pictureTensor(picture, shape, dtype, scaleName) {
  const [layout, length] = [pictureLayout(shape), checkedCount(shape)];
  if (!layout) throw new Error("a picture needs a shape such as 1, 3, 224, 224.");
  const { channels, height, width, placeOf } = layout;
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.imageSmoothingQuality = "high";
  context.filter = channels === 1 ? "grayscale(1)" : "none";
  context.drawImage(picture, 0, 0, width, height);
  const [bytes, scale] = [context.getImageData(0, 0, width, height).data, SCALES.get(scaleName)];
  const one = new Array(channels * height * width);
  for (let pixel = 0; pixel < height * width; pixel++) {
    for (let channel = 0; channel < channels; channel++) {
      const element = scale(bytes[pixel * 4 + channel], channel);
      one[placeOf(pixel, channel)] = Math.round(element * 1e6) / 1e6;
    }
  }
  return { dtype, shape, data: Array.from({ length }, (_, index) => one[index % one.length]) };
}
