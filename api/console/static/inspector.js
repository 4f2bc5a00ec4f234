// The panel beside the diagram: one box's details, or else a summary of the plan.

import { allBoxes, operatorsIn, subtitleOf, titleOf } from "./boxes.js";
import { button, html, stat } from "./dom.js";
import { duration, whole } from "./format.js";

const MOST_LINES = 40;

/** `goTo` takes a box's id, and `search` some text. */
export function planSummary(plan, state, { goTo, search }) {
  const boxes = [...allBoxes(plan)];
  const link = (box, name) =>
    button([html("code", name), html("span.muted", subtitleOf(box))], () => goTo(box.id));
  const guards = boxes.filter((box) => box.guard).map((box, i) => link(box, `guard ${i + 1}`));
  const groups = boxes.filter((box) => box.backend).map((box) => link(box, box.backend));
  const reasons = [
    ...Map.groupBy(
      boxes.filter((box) => box.unfused),
      (box) => box.unfused,
    ),
  ].map(([reason, group]) =>
    button([html("span", reason), html("span.muted", whole(group.length))], () => search(reason)),
  );
  const stats = html(
    "div.stats",
    stat("Hits", whole(state.guard_hits)),
    stat("Misses", whole(state.guard_misses)),
    stat("Compiling", duration(state.compile_seconds)),
  );
  return [
    state.is_optimized ? stats : notSpecialised(state),
    state.is_optimized && !groups.length && html("p.muted", "Nothing in this plan was fused."),
    section("Guards", guards),
    section("Fusion groups", groups),
    section("Why operators stayed unfused", reasons),
  ];
}

function notSpecialised({ is_compiling: isCompiling }) {
  const text = isCompiling
    ? "The plan is being compiled. Until then, this is the method's graph."
    : "This is the method's graph. Call it a few times, and its guards and fusion groups will appear here.";
  return html("p.muted", text);
}

/** `onToggle` expands or collapses the box. */
export function boxDetails(box, { onClose, onToggle, isCollapsed }) {
  const lines = (texts) => texts.map((text) => html("code", text));
  const closer = button("×", onClose, { class: "quiet", "aria-label": "Back to the summary" });
  const source = box.location && [
    html("code.muted", box.location),
    box.source && html("pre.code", box.source),
  ];
  return [
    html("header", html("h3", box.backend ? titleOf(box) : box.title), closer),
    box.guard &&
      html(
        "div.stats",
        stat("Hits", whole(box.guard.hits)),
        stat("Misses", whole(box.guard.misses)),
      ),
    box.unfused && html("div.notice.warn", html("strong", "Stayed unfused"), box.unfused),
    box.panels.length > 0 && button(isCollapsed ? "Expand" : "Collapse", onToggle),
    section("Checks", lines(box.guard?.checks ?? [])),
    section("Inputs", lines(box.inputs)),
    section("Outputs", lines(box.outputs)),
    box.role === "group" && section("Operators", operatorCounts(box)),
    source && section("Source", [source]),
  ];
}

function operatorCounts(box) {
  const kinds = [...Map.groupBy(operatorsIn(box), titleOf)].sort(
    ([, a], [, b]) => b.length - a.length,
  );
  return kinds.map(([kind, boxes]) => [
    html("code", kind),
    html("span.muted", ` × ${whole(boxes.length)}`),
  ]);
}

function section(title, items) {
  if (!items.length) return null;
  const rows = items.slice(0, MOST_LINES).map((item) => html("li", item));
  const more =
    items.length > MOST_LINES && html("li.muted", `and ${whole(items.length - MOST_LINES)} more`);
  return html("section", html("h4", title), html("ul", rows, more));
}
