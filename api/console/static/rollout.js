// A module's rollout: each version's share of the traffic, and how its shadow compares.

import { modulePath, request } from "./api.js";
import { button, card, errorBox, fill, html, poll, stat, update } from "./dom.js";
import { duration, whole } from "./format.js";

const REFRESH_SECONDS = 2;

export function rolloutCard(module, signal, onChanged) {
  if (module.versions.length < 2) return null;
  const problem = html("div");
  const report = html("div.stats");
  const shares = module.versions.map((version) => {
    const value = Number((100 * (module.traffic[version] ?? 0)).toPrecision(6));
    const attributes = { type: "number", min: 0, max: 100, step: "any", value };
    return { version, input: html("input", attributes) };
  });
  const shadow = html(
    "select",
    html("option", { value: "" }, "None"),
    module.versions.map((version) =>
      html("option", { value: version, selected: version === module.shadow }, `Version ${version}`),
    ),
  );

  function apply() {
    const traffic = Object.fromEntries(
      shares.map(({ version, input }) => [version, input.value / 100]),
    );
    const body = JSON.stringify({ traffic, shadow: shadow.value ? Number(shadow.value) : null });
    request(modulePath(module.name), { method: "PATCH", body }).then(onChanged, (error) =>
      fill(problem, errorBox(error)),
    );
  }

  async function refresh() {
    const described = await request(modulePath(module.name), { signal }).catch(() => null);
    if (described?.shadow_report) update(report, figures(described.shadow_report));
  }

  if (module.shadow !== null) poll(signal, REFRESH_SECONDS, refresh);
  const controls = html(
    "div.rollout",
    shares.map(({ version, input }) => html("label.inline", `Version ${version}, %`, input)),
    html("label.inline", "Shadow", shadow),
    button("Apply", apply),
  );
  return card("Rollout", controls, problem, report);
}

function figures(report) {
  const compared = report.same + report.different;
  const mean = (seconds) => (compared ? duration(seconds / compared) : "–");
  return [
    stat("Same", whole(report.same)),
    stat("Different", whole(report.different)),
    stat("Failed", whole(report.failed)),
    stat("Shed", whole(report.shed)),
    stat("Largest difference", String(Number(report.max_difference.toPrecision(3)))),
    stat("Live", mean(report.live_seconds)),
    stat("In the shadow", mean(report.shadow_seconds)),
  ];
}
