// Draws the plan's boxes as SVG. An open box holds its panels side by side, each laid out alone.

import { subtitleOf, titleOf } from "./boxes.js";
import { svg } from "./dom.js";
import { shortened } from "./format.js";
import { layOut } from "./layout.js";

const LONGEST_LABEL = 34;
const TITLE_CHARACTER = 7.4; // widths in the monospace font, as plan.css sizes it
const SUBTITLE_CHARACTER = 6.4;
const PADDING = 12;
const HEADER_HEIGHT = 42;
const ONE_LINE_HEIGHT = 28;
const PANEL_TITLE_HEIGHT = 22;
const PANEL_GAP = 28;
const TOGGLE_WIDTH = 26;
const LEAST_PANEL_WIDTH = 60;

/** Gives the drawing, its size, and by id each visible box's element and outgoing edges. */
export function drawDiagram(plan, collapsed) {
  const drawn = { collapsed, boxes: new Map(), edges: new Map() };
  return { ...drawPanel(plan, drawn), ...drawn };
}

function drawPanel(panel, drawn) {
  const items = panel.boxes.map((box) => drawBox(box, drawn));
  const { width, height, edges } = layOut(items);
  for (const { element, x, y } of items) moveTo(element, x, y);
  for (const { from, path } of edges) drawn.edges.set(from, svg("path.edge", { d: path }));
  const children = [
    edges.map(({ from }) => drawn.edges.get(from)),
    items.map((item) => item.element),
  ];
  return { element: svg("g", children), width, height };
}

function drawBox(box, drawn) {
  const [title, subtitle] = [titleOf(box), subtitleOf(box)].map((text) =>
    shortened(text, LONGEST_LABEL),
  );
  const canOpen = box.panels.length > 0;
  const isOpen = canOpen && !drawn.collapsed.has(box.id);
  const inside = isOpen && drawInside(box, drawn);
  const textWidth = Math.max(title.length * TITLE_CHARACTER, subtitle.length * SUBTITLE_CHARACTER);
  const contentWidth = Math.max(
    textWidth + (canOpen ? TOGGLE_WIDTH : 0),
    isOpen ? inside.width : 0,
  );
  const width = Math.ceil(contentWidth) + 2 * PADDING;
  const height =
    (subtitle ? HEADER_HEIGHT : ONE_LINE_HEIGHT) + (isOpen ? inside.height + PADDING : 0);
  if (isOpen) moveTo(inside.element, (width - inside.width) / 2, HEADER_HEIGHT);

  const element = svg(
    `g.box.${box.role}`,
    { "data-id": box.id },
    svg("rect", { width, height, rx: box.role === "value" ? 14 : 7 }),
    svg("text.name", { x: PADDING, y: 18 }, title),
    subtitle && svg("text.detail", { x: PADDING, y: 33 }, subtitle),
    canOpen && toggle(width, isOpen),
    isOpen && inside.element,
  );
  element.classList.toggle("unfused", Boolean(box.unfused));
  element.classList.toggle("missed", box.guard?.misses > 0);
  drawn.boxes.set(box.id, element);
  return { id: box.id, after: box.after, element, width, height };
}

function drawInside(box, drawn) {
  const top = box.panels.some(({ title }) => title) ? PANEL_TITLE_HEIGHT : 0;
  let [left, height] = [0, 0];
  const children = box.panels.map((panel) => {
    const content = drawPanel(panel, drawn);
    const width = Math.max(content.width, LEAST_PANEL_WIDTH);
    const title = panel.title && svg("text.panel", { x: left + width / 2, y: 13 }, panel.title);
    moveTo(content.element, left + (width - content.width) / 2, top);
    left += width + PANEL_GAP;
    height = Math.max(height, top + content.height);
    return [title, content.element];
  });
  return { element: svg("g", children), width: left - PANEL_GAP, height };
}

function toggle(boxWidth, isOpen) {
  const sign = svg("path", { d: isOpen ? "M5,9h8" : "M5,9h8M9,5v8" });
  const tip = svg("title", isOpen ? "Collapse" : "Expand");
  return moveTo(
    svg("g.toggle", tip, svg("rect", { width: 18, height: 18, rx: 5 }), sign),
    boxWidth - 26,
    8,
  );
}

function moveTo(element, x, y) {
  element.setAttribute("transform", `translate(${x} ${y})`);
  return element;
}
