// The control for a tensor: made up from a shape, typed, or read from a picture or a .npy file.

import { fill, html, select } from "./dom.js";
import { SCALES, openTensorFile, pictureTensor } from "./tensor_files.js";
import { DTYPES, FILLS, generateTensor, parseShape } from "./tensors.js";
import { checkedJson, fieldError, toJson } from "./typed_json.js";

const [PICTURE_SIDE, OTHER_SIZE] = [224, 16]; // for a size that the model leaves open
const ORIGINS = {
  export: "As it was exported.",
  trace: "As it was traced.",
  call: "As in a recent call.",
  layers: "Going by the model's first layers.",
};
const NO_ORIGIN = "The model does not tell this shape.";

/** `known` is the server's description of the tensor, if it has one. */
export function tensorField(label, initial, known) {
  const source = select(`${label} source`, [...FILLS.keys(), "values", "file"], showControls);
  const text = { spellcheck: "false" };
  const value = suggestedShape(known).join(", ");
  const shape = html("input", { "aria-label": `${label} shape`, value, ...text });
  const shapeBox = html("label.prefixed", html("span", "shape"), shape);
  const dtype = select(`${label} dtype`, DTYPES);
  const values = html(
    "textarea",
    { "aria-label": `${label} values`, rows: 2, ...text },
    initial ? toJson(initial.data) : "[[1.0, 2.0, 3.0, 4.0]]",
  );
  const accept = "image/*,.npy";
  const file = html("input", {
    type: "file",
    "aria-label": `${label} file`,
    accept,
    onchange: open,
  });
  const scale = select(`${label} scale`, [...SCALES.keys()]);
  const sentAs = select(`${label} sent as`, DTYPES);
  const note = html("small.muted", { role: "status" });
  const fileBox = html("div.tensor", file, scale, sentAs, note);
  const origin = html("small.muted", known?.shape ? ORIGINS[known.source] : NO_ORIGIN);
  shape.oninput = showControls;
  let opened = { problem: "Choose a picture or a .npy file." };

  function showControls() {
    const isFile = source.value === "file";
    dtype.hidden = isFile && Boolean(opened.tensor);
    shapeBox.hidden = source.value === "values" || dtype.hidden;
    origin.style.visibility = shape.value === value ? "" : "hidden"; // Nothing may move.
    origin.hidden = shapeBox.hidden || isFile;
    values.hidden = source.value !== "values";
    fileBox.hidden = !isFile;
    scale.hidden = !opened.picture;
    sentAs.hidden = !opened.tensor;
  }

  async function open() {
    const [chosen] = file.files;
    opened = { problem: "The file is still being read." };
    const found = await openTensorFile(chosen).catch(({ message }) => ({ problem: message }));
    if (chosen !== file.files[0]) return;
    opened = found;
    const { picture, tensor, problem } = found;
    if (picture && !known?.shape && shape.value === value) {
      shape.value = `1, 3, ${PICTURE_SIDE}, ${PICTURE_SIDE}`;
    }
    const areFloats = [tensor, known].every((each) => each?.dtype.includes("float"));
    if (tensor) sentAs.value = areFloats ? known.dtype : tensor.dtype;
    const ofPicture = picture && `${picture.width} × ${picture.height}, stretched to the shape`;
    fill(note, problem ?? ofPicture ?? `${tensor.dtype}[${tensor.shape.join(", ")}]`);
    showControls();
  }

  function read() {
    if (source.value === "values") {
      const data = checkedJson(values.value, label);
      return data.startsWith("{") ? data : `{"dtype": "${dtype.value}", "data": ${data}}`;
    }
    try {
      return toJson(source.value === "file" ? fromFile() : madeUp());
    } catch (error) {
      throw fieldError(label, `${label}: ${error.message}`);
    }
  }

  const madeUp = () => generateTensor(source.value, parseShape(shape.value), dtype.value);

  function fromFile() {
    if (opened.problem) throw new Error(opened.problem);
    if (opened.tensor) return { ...opened.tensor, dtype: sentAs.value };
    return pictureTensor(opened.picture, parseShape(shape.value), dtype.value, scale.value);
  }

  if (known) dtype.value = known.dtype;
  if (known && /int|bool/.test(known.dtype)) [source.value, scale.value] = ["ones", "0 to 255"];
  if (initial) [source.value, dtype.value] = ["values", initial.dtype];
  showControls();
  const controls = html("div.tensor", source, shapeBox, dtype);
  return { element: html("div.stack", controls, origin, values, fileBox), read };
}

function suggestedShape(known) {
  if (!known?.shape) return [1, 4];
  const open = known.shape.map((size, axis) => {
    const [low, high] = known.ranges[axis] ?? [];
    const usual = axis === 0 ? 1 : known.shape.length === 4 ? PICTURE_SIDE : OTHER_SIZE;
    return size >= 0 ? size : Math.min(Math.max(usual, low ?? 0), high ?? Infinity);
  });
  return known.example_shape ?? open;
}
