// The Plan tab: the diagram of what runs now, with its toolbar, search and inspector.

import { methodPath, request } from "./api.js";
import { allBoxes, ancestorIds, findBoxes, initiallyCollapsed } from "./boxes.js";
import { drawDiagram } from "./diagram.js";
import { badge, button, errorBox, fill, html, poll, update } from "./dom.js";
import { whole } from "./format.js";
import { boxDetails, planSummary } from "./inspector.js";
import { Viewport, ZOOM_STEP } from "./viewport.js";

const REFRESH_SECONDS = 2;
const LEGEND = {
  guard: "guard",
  group: "fusion group",
  unfused: "unfused",
  control: "control flow",
};

export function planTab(module, method, signal) {
  const tab = new PlanTab(methodPath(module.name, method.name));
  poll(signal, REFRESH_SECONDS, () => tab.refresh());
  return { element: tab.element, onShown: () => tab.refresh() };
}

class PlanTab {
  #path;
  #state = null; // the executor's debug state, as of #plan
  #plan = null;
  #boxes = new Map(); // by id
  #collapsed = new Set();
  #drawn = null;
  #selected = null;
  #found = []; // the ids that match the search
  #outside = null; // the last measurement of the time outside compiled groups
  #isLoading = false;

  #viewport = new Viewport("Plan diagram", (target) => this.#onClick(target));
  #inspector = html("aside.inspector");
  #status = html("span");
  #problem = html("div.problem");
  #foundCount = html("span.muted", { role: "status" });
  #query = html("input", {
    type: "search",
    placeholder: "Find an operator or a line",
    "aria-label": "Search the plan",
    oninput: () => this.#search(),
    onkeydown: (event) => event.key === "Enter" && this.#step(event.shiftKey ? -1 : 1),
  });

  constructor(path) {
    this.#path = path;
    const legend = Object.entries(LEGEND).map(([role, label]) => html(`span.key.${role}`, label));
    const stage = html("div.stage", this.#viewport.element, this.#zoomButtons());
    const parts = [this.#toolbar(), this.#problem, stage, html("div.legend", legend)];
    this.element = html("div.card.plan", parts, this.#inspector);
  }

  /** Fetches the diagram only if the executor has changed, and keeps the view if the plan has not. */
  async refresh() {
    if (!this.element.isConnected || this.#isLoading) return;
    this.#isLoading = true;
    try {
      const state = await request(`${this.#path}/debug-state`);
      if (JSON.stringify(state) !== JSON.stringify(this.#state)) {
        const plan = await request(`${this.#path}/plan-diagram`);
        if (this.element.isConnected) this.#load(plan, state);
      }
      if (this.#problem.dataset.from === "refresh") this.#report(null);
    } catch (error) {
      this.#report(error, "refresh");
    } finally {
      this.#isLoading = false;
    }
  }

  #report(error, from = "") {
    fill(this.#problem, error && errorBox(error)).dataset.from = from;
  }

  #toolbar() {
    const flush = () =>
      request(`${this.#path}/flush`, { method: "POST" }).then(
        () => this.refresh(),
        (error) => this.#report(error),
      );
    const groupIds = () =>
      [...this.#boxes.values()].filter(({ role }) => role === "group").map(({ id }) => id);
    return html(
      "div.toolbar",
      this.#query,
      this.#foundCount,
      html("span.spacer"),
      this.#status,
      button("Expand all", () => this.#startOver(new Set())),
      button("Collapse groups", () => this.#startOver(new Set(groupIds()))),
      button("Flush", flush, { title: "Drop the plan, so that the method is profiled afresh" }),
    );
  }

  #zoomButtons() {
    return html(
      "div.zoom",
      button("+", () => this.#viewport.zoom(ZOOM_STEP), { "aria-label": "Zoom in" }),
      button("−", () => this.#viewport.zoom(1 / ZOOM_STEP), { "aria-label": "Zoom out" }),
      button("Fit", () => this.#viewport.fit()),
    );
  }

  #load(plan, state) {
    const known = this.#boxes;
    const isNewPlan = state.is_optimized !== this.#state?.is_optimized;
    [this.#plan, this.#state] = [plan, state];
    this.#boxes = new Map([...allBoxes(plan)].map((box) => [box.id, box]));
    this.#findMatches();
    fill(
      this.#status,
      state.is_optimized ? badge("specialised", "good") : badge("not specialised yet"),
    );
    if (isNewPlan || !this.#boxes.has(this.#selected)) this.#selected = null;
    if (isNewPlan) {
      this.#outside = null;
      this.#startOver(initiallyCollapsed(plan));
      this.#step(1); // to the first match of a search that was typed earlier
    } else {
      for (const id of initiallyCollapsed(plan)) if (!known.has(id)) this.#collapsed.add(id);
      this.#draw();
    }
  }

  #startOver(collapsed) {
    if (!this.#plan) return;
    this.#collapsed = collapsed;
    this.#draw();
    this.#viewport.begin(this.#drawn.boxes.get(this.#plan.boxes[0].id));
  }

  #draw() {
    this.#drawn = drawDiagram(this.#plan, this.#collapsed);
    this.#viewport.show(this.#drawn);
    this.#highlight();
  }

  /** Marks the selection and the matches, and fills the inspector. */
  #highlight() {
    const box = this.#boxes.get(this.#selected);
    const found = new Set(this.#found);
    for (const [id, element] of this.#drawn.boxes) {
      element.classList.toggle("selected", id === this.#selected);
      element.classList.toggle("found", found.has(id));
    }
    for (const [id, edge] of this.#drawn.edges) {
      edge.classList.toggle("selected", id === box?.id || Boolean(box?.after.includes(id)));
    }
    fill(this.#foundCount, this.#query.value.trim() && this.#foundText());
    update(this.#inspector, box ? this.#details(box) : this.#summary());
  }

  #foundText() {
    const [position, total] = [this.#found.indexOf(this.#selected) + 1, whole(this.#found.length)];
    return position ? `${whole(position)} of ${total}` : `${total} found`;
  }

  #details(box) {
    return boxDetails(box, {
      isCollapsed: this.#collapsed.has(box.id),
      onToggle: () => this.#toggle(box.id),
      onClose: () => this.#select(null),
    });
  }

  #summary() {
    const search = (text) => {
      this.#query.value = text;
      this.#search();
    };
    const actions = { goTo: (id) => this.#goTo(id), search, measure: () => this.#measure() };
    return planSummary(this.#plan, this.#state, { ...actions, outside: this.#outside });
  }

  async #measure() {
    try {
      this.#outside = await request(`${this.#path}/profile`, { method: "POST" });
      this.#report(null);
      this.#highlight();
    } catch (error) {
      this.#report(error);
    }
  }

  #onClick(target) {
    const id = target.closest(".box")?.dataset.id ?? null;
    if (target.closest(".toggle")) this.#toggle(id);
    else if (this.#plan) this.#select(id);
  }

  #select(id) {
    this.#selected = id;
    this.#highlight();
  }

  #toggle(id) {
    if (!this.#drawn.boxes.has(id)) this.#goTo(id);
    if (!this.#collapsed.delete(id)) this.#collapsed.add(id);
    this.#viewport.holding(
      () => this.#drawn.boxes.get(id),
      () => this.#draw(),
    );
  }

  #goTo(id) {
    const opened = ancestorIds(id).filter((ancestor) => this.#collapsed.delete(ancestor));
    if (opened.length) this.#draw();
    this.#select(id);
    this.#viewport.reveal(this.#drawn.boxes.get(id));
  }

  #findMatches() {
    this.#found = findBoxes([...this.#boxes.values()], this.#query.value).map(({ id }) => id);
  }

  #search() {
    if (!this.#plan) return;
    this.#findMatches();
    if (this.#found.length) this.#goTo(this.#found[0]);
    else this.#select(null);
  }

  #step(direction) {
    const next = (this.#found.indexOf(this.#selected) + direction) % this.#found.length;
    if (this.#found.length) this.#goTo(this.#found.at(next));
  }
}
