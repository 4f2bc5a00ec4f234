// The plan's boxes, as `GET M/plan-diagram` gives them: how to walk, label and search them.

import { counted } from "./format.js";

const OPERATORS_SHOWN_INSIDE = 12;

/** Every box in a panel, at any depth, in order. */
export function* allBoxes(panel) {
  for (const box of panel.boxes) {
    yield box;
    for (const inner of box.panels) yield* allBoxes(inner);
  }
}

/** An id is a path of box and panel numbers, so "4.0.2" lies in the box "4". */
export function ancestorIds(id) {
  const steps = id.split(".");
  return steps.flatMap((_, i) => (i % 2 ? [steps.slice(0, i).join(".")] : []));
}

function operatorsIn(box) {
  return box.panels
    .flatMap((panel) => [...allBoxes(panel)])
    .filter(({ role }) => role === "operator");
}

export function titleOf(box) {
  return box.role === "group" ? `fused · ${box.backend}` : box.title.replace(/^(aten|prim)::/, "");
}

export function subtitleOf(box) {
  if (box.guard)
    return `${counted(box.guard.hits, "hit")} · ${counted(box.guard.misses, "miss", "misses")}`;
  if (box.group) {
    const { runs, declines, operators } = box.group;
    if (declines) return `${counted(runs, "run")} · ${counted(declines, "decline")}`;
    return counted(Object.values(operators).reduce((sum, count) => sum + count, 0), "operator");
  }
  if (box.panels.length) return counted(operatorsIn(box).length, "operator");
  return box.outputs.join(", ");
}

/** The boxes with `query` in their name, or if there are none, anywhere in their details. */
export function findBoxes(boxes, query) {
  const wanted = query.trim().toLowerCase();
  if (!wanted) return [];
  const having = (textsOf) =>
    boxes.filter((box) => textsOf(box).some((text) => text?.toLowerCase().includes(wanted)));
  const named = having((box) => [box.title, titleOf(box)]);
  return named.length ? named : having(detailsOf);
}

function detailsOf({ location, source, unfused, inputs, outputs }) {
  return [location, source, unfused && `unfused: ${unfused}`, ...inputs, ...outputs];
}

/** Guards start open, and so does whatever holds one. Other boxes do while there is room. */
export function initiallyCollapsed(plan) {
  const boxes = [...allBoxes(plan)];
  const guarded = new Set(
    boxes.filter((box) => box.guard).flatMap(({ id }) => [id, ...ancestorIds(id)]),
  );
  const collapsed = new Set();
  let room = OPERATORS_SHOWN_INSIDE;
  for (const box of boxes) {
    if (!box.panels.length || guarded.has(box.id)) continue;
    const size = operatorsIn(box).length;
    if (size <= room) room -= size;
    else collapsed.add(box.id);
  }
  return collapsed;
}
