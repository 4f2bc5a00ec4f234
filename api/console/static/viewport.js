// Pans and zooms a drawing, by pointer, wheel and keyboard.

import { fill, svg } from "./dom.js";

const [LEAST_SCALE, MOST_SCALE] = [0.002, 2.5];
const READABLE_SCALE = 0.7;
const TEXT_SCALE = 0.3; // Below it text is hidden: nobody can read it, and it is slow to draw.
const MARGIN = 24;
const DRAG_THRESHOLD = 4;
const KEY_STEP = 80;
export const ZOOM_STEP = 1.4;

export class Viewport {
  #content = svg("g.view");
  #size = { width: 0, height: 0 };
  #view = { x: 0, y: 0, scale: 1 };

  /** `onClick` gets the element under a press that did not become a drag. */
  constructor(label, onClick) {
    this.element = svg(
      "svg.canvas",
      { tabindex: 0, role: "application", "aria-label": label },
      this.#content,
    );
    this.element.addEventListener("pointerdown", (event) => this.#onPress(event, onClick));
    this.element.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    this.element.addEventListener("keydown", (event) => this.#onKey(event));
  }

  show({ element, width, height }) {
    this.#size = { width, height };
    fill(this.#content, element);
  }

  /** Shows all of the drawing, or its top if that would take less than `leastScale`. */
  fit(leastScale = LEAST_SCALE) {
    const frame = this.element.getBoundingClientRect();
    const { width, height } = this.#size;
    const fitting = Math.min(
      (frame.width - 2 * MARGIN) / width,
      (frame.height - 2 * MARGIN) / height,
      1,
    );
    const scale = Math.max(fitting, leastScale);
    const y = Math.max((frame.height - height * scale) / 2, MARGIN);
    this.#setView({ x: (frame.width - width * scale) / 2, y, scale });
  }

  /** Starts at `first`, at a size that can be read. */
  begin(first) {
    this.fit(READABLE_SCALE);
    const frame = this.element.getBoundingClientRect();
    const { left, right } = first.getBoundingClientRect();
    if (left < frame.left || right > frame.right)
      this.#pan((frame.left + frame.right - left - right) / 2, 0);
  }

  /** Brings the top of `target` to the middle, at a size that can be read. */
  reveal(target) {
    this.zoom(Math.max(1 / this.#view.scale, 1));
    const [frame, place] = [this.element.getBoundingClientRect(), target.getBoundingClientRect()];
    const left = Math.max((frame.width - place.width) / 2, MARGIN);
    this.#pan(frame.left + left - place.left, frame.top + frame.height / 3 - place.top);
  }

  /** Runs `redraw`, and keeps what `find` gives in view, with its top right corner where it was. */
  holding(find, redraw) {
    const before = find().getBoundingClientRect();
    redraw();
    const after = find().getBoundingClientRect();
    this.#pan(before.right - after.right, before.top - after.top);
    const frame = this.element.getBoundingClientRect();
    this.zoom(Math.min((frame.width - 2 * MARGIN) / after.width, 1));
    const { left, right, top } = find().getBoundingClientRect();
    const tooFarLeft = Math.max(frame.left + MARGIN - left, 0);
    this.#pan(tooFarLeft || Math.min(frame.right - MARGIN - right, 0), before.top - top);
  }

  zoom(factor, aboutX = this.element.clientWidth / 2, aboutY = this.element.clientHeight / 2) {
    const { x, y, scale } = this.#view;
    const ratio = Math.min(Math.max(scale * factor, LEAST_SCALE), MOST_SCALE) / scale;
    this.#setView({
      x: aboutX - (aboutX - x) * ratio,
      y: aboutY - (aboutY - y) * ratio,
      scale: scale * ratio,
    });
  }

  #pan(right, down) {
    this.#setView({ ...this.#view, x: this.#view.x + right, y: this.#view.y + down });
  }

  #setView(view) {
    this.#view = view;
    this.#content.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
    this.element.classList.toggle("far", view.scale < TEXT_SCALE);
  }

  #onPress(press, onClick) {
    if (press.button !== 0 || !press.isPrimary) return;
    const pressed = new AbortController();
    const listen = (type, listener) =>
      this.element.addEventListener(type, listener, { signal: pressed.signal });
    let last = press;
    this.element.setPointerCapture(press.pointerId);
    listen("pointermove", (move) => {
      const [right, down] = [move.clientX - last.clientX, move.clientY - last.clientY];
      if (!move.isPrimary || (last === press && Math.hypot(right, down) < DRAG_THRESHOLD)) return;
      this.#pan(right, down);
      last = move;
    });
    listen("pointerup", () => last === press && onClick(press.target));
    listen("lostpointercapture", () => pressed.abort());
  }

  /** The wheel scrolls. With Ctrl it zooms, which is also how browsers report a pinch. */
  #onWheel(event) {
    event.preventDefault();
    if (!event.ctrlKey && !event.metaKey) return this.#pan(-event.deltaX, -event.deltaY);
    const frame = this.element.getBoundingClientRect();
    const steps = Math.min(Math.max(-event.deltaY / 40, -1), 1);
    return this.zoom(ZOOM_STEP ** steps, event.clientX - frame.left, event.clientY - frame.top);
  }

  #onKey(event) {
    const actions = {
      ArrowLeft: () => this.#pan(KEY_STEP, 0),
      ArrowRight: () => this.#pan(-KEY_STEP, 0),
      ArrowUp: () => this.#pan(0, KEY_STEP),
      ArrowDown: () => this.#pan(0, -KEY_STEP),
      "+": () => this.zoom(ZOOM_STEP),
      "=": () => this.zoom(ZOOM_STEP),
      "-": () => this.zoom(1 / ZOOM_STEP),
      0: () => this.fit(),
    };
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  }
}
