// JSON as people type it, and the error for a field that cannot be read.

/** `path` is the field's label, which is how the server names an argument at fault too. */
export const fieldError = (path, message) => Object.assign(new Error(message), { path });

/** A bare word, such as NaN or an enum's member, stands for the string. */
export function checkedJson(typed, label) {
  const text = typed.trim();
  if (!text) throw fieldError(label, `${label} needs a value.`);
  try {
    JSON.parse(text);
    return text;
  } catch (error) {
    if (/^-?[A-Za-z_][\w:]*$/.test(text)) return JSON.stringify(text);
    throw fieldError(label, `${label} is not valid JSON: ${error.message}`);
  }
}

export function toJson(value) {
  return JSON.stringify(value, (_, item) => (typeof item === "bigint" ? JSON.rawJSON(item) : item));
}
