// The panel beside the diagram: one box's details, or else a summary of the plan.

import { allBoxes, subtitleOf, titleOf } from "./boxes.js";
import { button, html, stat } from "./dom.js";
import { duration, whole } from "./format.js";

const MOST_LINES = 40;

const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** `goTo` takes a box's id, and `search` some text. `outside` is what `measure` last found. */
export function planSummary(plan, state, { goTo, search, measure, outside }) {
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
    stat("Declines", whole(state.group_declines)),
    stat("Compiling", duration(state.compile_seconds)),
  );
  return [
    state.is_optimized ? stats : notSpecialised(state),
    state.is_optimized && !groups.length && html("p.muted", "Nothing in this plan was fused."),
    state.last_declines.map((reason) => declineNotice(reason)),
    state.is_optimized && outsideGroups(outside, { search, measure }),
    section("Guards", guards),
    section("Fusion groups", groups),
    section("Why operators stayed unfused", reasons),
  ];
}

function declineNotice(reason) {
  return html("div.notice.warn", html("strong", "Declined a call"), reason);
}

function outsideGroups(outside, { search, measure }) {
  const title = "Time a recent call again, operator by operator";
  const rows = (outside?.operators ?? []).slice(0, MOST_LINES).map(({ name, reason, share }) => {
    const parts = [html("span", html("code", name), `: ${reason}`), html("span.muted", percent(share))];
    return html("li", button(parts, () => search(name)));
  });
  return html(
    "section",
    html("h4", "Time outside compiled groups"),
    outside && html("p", `${percent(outside.share)} of a call`),
    html("ul", rows),
    button("Measure", measure, { title }),
  );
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
    box.group &&
      html(
        "div.stats",
        stat("Runs", whole(box.group.runs)),
        stat("Declines", whole(box.group.declines)),
      ),
    box.group?.last_decline && declineNotice(box.group.last_decline),
    box.unfused && html("div.notice.warn", html("strong", "Stayed unfused"), box.unfused),
    box.panels.length > 0 && button(isCollapsed ? "Expand" : "Collapse", onToggle),
    section("Checks", lines(box.guard?.checks ?? [])),
    section("Inputs", lines(box.inputs)),
    section("Outputs", lines(box.outputs)),
    box.group && section("Operators", operatorCounts(box.group)),
    source && section("Source", [source]),
  ];
}

function operatorCounts({ operators }) {
  const kinds = Object.entries(operators).sort(([, a], [, b]) => b - a);
  return kinds.map(([title, count]) => [
    html("code", titleOf({ title })),
    html("span.muted", ` × ${whole(count)}`),
  ]);
}

function section(title, items) {
  if (!items.length) return null;
  const rows = items.slice(0, MOST_LINES).map((item) => html("li", item));
  const more =
    items.length > MOST_LINES && html("li.muted", `and ${whole(items.length - MOST_LINES)} more`);
  return html("section", html("h4", title), html("ul", rows, more));
}
