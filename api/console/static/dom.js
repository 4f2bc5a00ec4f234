// Builds elements. A string always becomes a text node, so nothing from a model is markup.

const SVG = "http://www.w3.org/2000/svg";

/** `html("a.link", {href, onclick}, "text", child)`. The attributes may be left out. */
export const html = (selector, ...rest) =>
  build((tag) => document.createElement(tag), selector, rest);
export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS(SVG, tag), selector, rest);

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, rest);
}

/** Replaces the children. Arrays are flattened, and false, null and "" are skipped. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null && child !== "") element.append(child);
  }
  return element;
}

export function button(label, onclick, attributes = {}) {
  return html("button", { type: "button", onclick, ...attributes }, label);
}

export function select(label, options, onchange = null) {
  const choices = options.map((option) => html("option", { value: option }, option));
  return html("select", { "aria-label": label, onchange }, choices);
}

export function card(title, ...content) {
  return html("section.card", html("h2", title), content);
}

export function badge(text, tone = "neutral") {
  return html(`span.badge.${tone}`, text);
}

export function stat(label, value) {
  return html("div.stat", html("span", label), html("strong", value));
}

export function emptyState(title, ...content) {
  return html("div.empty", html("strong", title), content);
}

export function errorBox({ code, message, traceback }) {
  const details = traceback && html("pre", traceback);
  return html(
    "div.notice.bad",
    { role: "alert" },
    code && html("strong", code),
    html("pre", message),
    details,
  );
}

/** Calls `task` now, and again after each pause while the tab is in view, until `signal` aborts. */
export async function poll(signal, seconds, task) {
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (isFirst || !document.hidden) await task();
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  }
}

/** Wraps `draw` to skip data that it has just drawn, which would cost the user's focus. */
export function whenChanged(draw) {
  let drawn;
  return (data) => {
    const text = JSON.stringify(data);
    if (text === drawn) return undefined;
    drawn = text;
    return draw(data);
  };
}
