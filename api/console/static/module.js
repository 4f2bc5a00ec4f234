// A module's page: what it is, its warnings, and for each method the Call and Plan tabs.

import { modulePath, request } from "./api.js";
import { callTab } from "./call.js";
import {
  badge,
  button,
  carefulButton,
  emptyState,
  errorBox,
  fill,
  html,
  persist,
  update,
  whenChanged,
} from "./dom.js";
import { counted } from "./format.js";
import { planTab } from "./plan.js";
import { rolloutCard } from "./rollout.js";
import { moduleRoute } from "./routes.js";

const TABS = new Map([
  ["call", { label: "Call", create: callTab }],
  ["plan", { label: "Plan", create: planTab }],
]);
const WARNINGS_SHOWN_OPEN = 3;

let uploaded = null;

/** The reply to an upload has warnings that a later description lacks. */
export function noteUpload(module) {
  uploaded = module;
}

/**
 * The page of the default version. `onChanged` is called once it has deleted the module or changed
 * who gets its calls.
 */
export function modulePage(name, signal, onChanged) {
  const element = html("div.page", emptyState(`Loading ${name}…`));
  const [summary, content] = [html("div.summary"), html("div.method")];
  const tabs = new Map(); // Each is made once, and so keeps its inputs and its view.
  let module = null;
  let [route, rollout] = [{}, {}];
  let shown = null;
  let summarising = new AbortController();

  const drawSummary = whenChanged((current) => {
    summarising.abort();
    summarising = new AbortController();
    const card = rolloutCard(current, AbortSignal.any([summarising.signal, signal]), onChanged);
    fill(summary, header(current, onChanged), warnings(current), card);
  });

  /** A change of the rollout leaves the tabs as they are. */
  function follow(newRoute, newRollout) {
    [route, rollout] = [newRoute, newRollout];
    if (!module) return;
    drawSummary({ ...module, ...rollout });
    if (module.methods.length) drawMethod();
  }

  function drawMethod() {
    const named = (wanted) => module.methods.find((method) => method.name === wanted);
    const method = named(route.method) ?? named("forward") ?? module.methods[0];
    const tab = TABS.has(route.tab) ? route.tab : "call";
    const key = `${tab} ${method.name}`;
    if (key === shown) return;
    shown = key;
    const create = () => TABS.get(tab).create(module, method, signal);
    if (!tabs.has(key)) tabs.set(key, create());
    fill(content, methodBar(module, method, tab), tabs.get(key).element);
    tabs.get(key).onShown?.();
  }

  const onError = (error) => update(element, html("h1", name), errorBox(error));
  persist(signal, () => request(modulePath(name), { signal }), onError).then((described) => {
    module = described;
    const noMethods = !module.methods.length && emptyState("This module has no methods");
    fill(element, summary, noMethods || content);
    follow(route, rollout);
  });
  return { element, follow };
}

function header(module, onChanged) {
  const problem = html("div.problem");
  const report = (error) => fill(problem, errorBox(error));

  async function remove() {
    if (!confirm(`Delete every version and session of ${module.name}?`)) return;
    await request(modulePath(module.name), { method: "DELETE" });
    await onChanged();
    location.hash = "#/";
  }

  return html(
    "header.title",
    html("h1", module.name),
    badge(module.kind),
    module.stateful && badge("stateful", "accent"),
    module.options.precision && badge(module.options.precision, "accent"),
    html("code.muted", { title: `SHA-256 ${module.digest}` }, module.digest.slice(0, 10)),
    html("span.spacer"),
    module.versions.length > 1 && versionSwitch(module, onChanged, report),
    button("Delete", () => remove().catch(report), { class: "danger" }),
    problem,
  );
}

/** Choosing a version changes nothing until the button confirms it. */
function versionSwitch({ name, version: current, versions }, onChanged, report) {
  const options = versions.map((version) =>
    html("option", { value: version, selected: version === current }, `Version ${version}`),
  );
  const onchange = () => (confirmer.hidden = Number(choice.value) === current);
  const choice = html("select", { onchange }, options);
  const confirmer = carefulButton("Make it the default", apply, { class: "primary", hidden: true });

  function apply() {
    const body = JSON.stringify({ version: Number(choice.value) });
    request(modulePath(name), { method: "PATCH", body }).then(onChanged, (error) => {
      choice.value = current;
      onchange();
      report(error);
    });
  }

  return [html("label.inline", "Default", choice), confirmer];
}

function warnings({ name, versions, warnings: own }) {
  const isUploaded = uploaded?.name === name && versions.includes(uploaded.version);
  const warnings = [...new Set([...(isUploaded ? uploaded.warnings : []), ...own])];
  if (!warnings.length) return null;
  return html(
    "details.notice.warn",
    { open: warnings.length <= WARNINGS_SHOWN_OPEN },
    html("summary", counted(warnings.length, "warning")),
    html(
      "ul",
      warnings.map((warning) => html("li", warning)),
    ),
  );
}

function methodBar(module, method, tab) {
  const link = (text, methodName, tabName) => {
    const isCurrent = methodName === method.name && tabName === tab;
    const href = moduleRoute(module.name, methodName, tabName);
    return html("a", { href, "aria-current": isCurrent && "page" }, text);
  };
  const methodLinks = module.methods.map(({ name }) => link(name, name, tab));
  const tabLinks = [...TABS].map(([name, { label }]) => link(label, method.name, name));
  return [
    html("nav.chips", { "aria-label": "Methods" }, methodLinks),
    html(
      "div.tabs",
      html("nav", { "aria-label": "Views" }, tabLinks),
      html("code.signature", { title: method.signature }, method.signature),
      method.stateful && badge("uses state", "accent"),
      method.batched && badge("batched", "accent"),
    ),
  ];
}
