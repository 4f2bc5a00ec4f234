// The entry point: keeps the sidebar current, and shows the page that the address names.

import { isDenied, promptly } from "./api.js";
import { button, emptyState, errorBox, fill, html, poll, update } from "./dom.js";
import { futuresPage } from "./futures.js";
import { askForKey, setUpKeyDialog } from "./key.js";
import { watchMetrics } from "./metrics.js";
import { modulePage, noteUpload } from "./module.js";
import { FUTURES, currentRoute, moduleRoute } from "./routes.js";
import { openUpload, setUpUpload } from "./upload.js";

const REFRESH_SECONDS = 3;

const main = document.getElementById("page");
const health = document.getElementById("health");

let modules = null; // until the server has listed them
let failure = null; // why it last did not
let shown = { key: null, leaving: new AbortController(), page: null };
let watching = new AbortController();

/** Starts over, as a new key requires. */
function connect() {
  watching.abort();
  const { signal } = (watching = new AbortController());
  [shown.key, modules, failure] = [null, null, null];
  poll(signal, REFRESH_SECONDS, refresh);
  watchMetrics(signal);
}

async function refresh() {
  try {
    ({ modules } = await promptly("v1/modules"));
    failure = null;
  } catch (error) {
    failure = error;
  }
  update(health, !failure ? "Connected" : isDenied(failure) ? "No access" : "Not connected");
  health.classList.toggle("bad", Boolean(failure));
  render();
}

function render() {
  const route = currentRoute();
  const isFutures = route.section === "futures";
  const module = modules?.find(({ name }) => name === route.module);
  drawLinks({ modules, current: route.module, isFutures });
  if (!modules) {
    if (failure) show(failure.message, () => ({ element: failurePage(failure) }));
  } else if (isFutures) {
    show(FUTURES, futuresPage);
  } else if (module) {
    const { name, version, created, versions, traffic, shadow } = module;
    show(JSON.stringify([name, version, created]), (signal) => modulePage(name, signal, refresh));
    shown.page.follow(route, { versions, traffic, shadow });
  } else if (route.module) {
    show(`missing ${route.module}`, () => ({ element: missingPage(route.module) }));
  } else if (modules.length) {
    location.replace(moduleRoute(modules[0].name));
  } else {
    show("welcome", () => ({ element: welcomePage() }));
  }
  document.title = module ? `${module.name} · jitserve` : "jitserve";
}

/** A page stays, with whatever was typed into it, for as long as its key does. */
function show(key, createPage) {
  if (key === shown.key) return;
  shown.leaving.abort();
  const leaving = new AbortController();
  shown = { key, leaving, page: createPage(leaving.signal) };
  fill(main, shown.page.element);
}

function drawLinks({ modules, current, isFutures }) {
  const links = (modules ?? []).map(({ name, version }) => {
    const attributes = {
      href: moduleRoute(name),
      title: name,
      "data-key": name,
      "aria-current": name === current && "page",
    };
    return html("a", attributes, html("span", name), html("small", `v${version}`));
  });
  update(
    document.getElementById("modules"),
    links.length ? links : html("p", modules ? "None yet" : "…"),
  );
  document.getElementById("futures-link").ariaCurrent = isFutures ? "page" : null;
}

function missingPage(name) {
  return emptyState(`There is no module named ${name}`, html("p", "It may have been deleted."));
}

function welcomePage() {
  return emptyState(
    "Serve your first model",
    html("p", "Drop a .pt or .pt2 file anywhere on this page, or paste some source."),
    button("Choose a model", openUpload, { class: "primary" }),
  );
}

function failurePage(error) {
  if (error.status !== 401) return errorBox(error);
  const action = button("Enter the key", askForKey, { class: "primary" });
  return emptyState("This server needs an API key", html("p", error.message), action);
}

setUpKeyDialog(connect);
setUpUpload({
  moduleNamed: (wanted) => modules?.find(({ name }) => name === wanted),
  async onUploaded(module) {
    noteUpload(module);
    await refresh();
    location.hash = moduleRoute(module.name);
  },
});
addEventListener("hashchange", render);
connect();
