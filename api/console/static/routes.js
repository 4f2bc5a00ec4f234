// The console's own addresses, which live in the URL's fragment.

export const FUTURES = "#/futures";

/** `moduleRoute(name)`, or with a method, and then a tab. */
export function moduleRoute(...parts) {
  return `#/modules/${parts.map(encodeURIComponent).join("/")}`;
}

export function currentRoute() {
  try {
    const [, section, module, method, tab] = location.hash.split("/").map(decodeURIComponent);
    return { section, module, method, tab };
  } catch {
    return {};
  }
}
