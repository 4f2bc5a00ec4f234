// The plan's boxes, as `GET M/plan-diagram` gives them: how to walk, label and search them.

import { counted } from "./format.js";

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

export function operatorsIn(box) {
  return box.panels.flatMap((panel) => [...allBoxes(panel)]).filter(({ role }) => role === "operator");
}

export function titleOf(box) {
  return box.role === "group" ? `fused · ${box.backend}` : box.title.replace(/^(aten|prim)::/, "");
}

export function subtitleOf(box) {
  if (box.guard) return `${counted(box.guard.hits, "hit")} · ${counted(box.guard.misses, "miss", "misses")}`;
  if (box.panels.length) return counted(operatorsIn(box).length, "operator");
  return box.outputs.join(", ");
}

export function matches(box, query) {
  const unfused = box.unfused && `unfused ${box.unfused}`;
  const texts = [box.title, titleOf(box), box.location, box.source, unfused, ...box.outputs];
  return texts.some((text) => text?.toLowerCase().includes(query.toLowerCase()));
}

/** Everything starts open but the fusion groups, of which the first small ones are open too. */
export function initiallyCollapsed(plan) {
  const collapsed = new Set();
  let room = 8;
  for (const box of allBoxes(plan)) {
    if (box.role !== "group") continue;
    const size = operatorsIn(box).length;
    if (size <= room) room -= size;
    else collapsed.add(box.id);
  }
  return collapsed;
}
