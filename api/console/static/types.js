// Reads a type annotation, such as `Dict[str, List[Tensor]]`, into `{name, parts, text}`.

export function parseType(text) {
  const [, name, inside] = text.match(/^([^[]*)\[(.*)\]$/s) ?? [null, text, "()"];
  const parts = inside === "()" ? [] : splitAtTopLevel(inside).map(parseType);
  return { name, parts, text };
}

export function holdsTensor(type) {
  return type.name === "Tensor" || type.parts.some(holdsTensor);
}

function splitAtTopLevel(text) {
  const pieces = [""];
  let depth = 0;
  for (const character of text) {
    depth += (character === "[") - (character === "]");
    if (character === "," && depth === 0) pieces.push("");
    else pieces[pieces.length - 1] += character;
  }
  return pieces.map((piece) => piece.trim());
}
