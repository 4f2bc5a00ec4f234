// Builds elements. A string always becomes a text node, so nothing from a model is markup.

const SVG = "http://www.w3.org/2000/svg";
const RETRY_SECONDS = 2;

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
    if (typeof value === "function") element[name] = value;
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

/**
 * As `fill`, but keeps the nodes that are there, and so the user's focus and selection.
 * The children must not refer to each other: they only lend their text, attributes and clicks.
 * One with a `data-key` takes the place of the node with the same key.
 */
export function update(element, ...children) {
  patchChildren(element, fill(element.cloneNode(false), children));
  return element;
}

function patchChildren(element, model) {
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = Map.groupBy([...element.childNodes], keyOf);
  const nodes = [...model.childNodes].map((fresh) => {
    const kept = spare.get(keyOf(fresh))?.shift();
    return kept ? patch(kept, fresh) : fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, i) => {
    if (element.childNodes[i] !== node) element.insertBefore(node, element.childNodes[i] ?? null);
  });
}

function patch(node, model) {
  if (node instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return node;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  node.onclick = model.onclick;
  patchChildren(node, model);
  return node;
}

export function button(label, onclick, attributes = {}) {
  return html("button", { type: "button", onclick: onclick, ...attributes }, label);
}

/** For an action that must not happen twice: the second click of a double click does nothing. */
export function carefulButton(label, action, attributes = {}) {
  return button(label, (event) => event.detail < 2 && action(), attributes);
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

/** Gives what `task` does, once it succeeds. Meanwhile `onError` hears why it has not. */
export async function persist(signal, task, onError) {
  for (;;) {
    try {
      return await task();
    } catch (error) {
      if (signal.aborted) return new Promise(() => {}); // Whoever waited has left.
      onError(error);
      await new Promise((resolve) => setTimeout(resolve, RETRY_SECONDS * 1000));
    }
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
