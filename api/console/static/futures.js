// Watches and cancels futures: one of them, or all of the server's.

import { parseJson, promptText, promptly, request } from "./api.js";
import { badge, button, card, carefulButton, emptyState, errorBox } from "./dom.js";
import { fill, html, persist, poll, update } from "./dom.js";
import { clock, duration } from "./format.js";
import { resultView } from "./result.js";
import { moduleRoute } from "./routes.js";

const REFRESH_SECONDS = 1;
const LISTED = 100;
const MORE_TO_COME = "Newer ones appear when the pointer leaves the list";
const TONES = {
  pending: "warn",
  running: "accent",
  done: "good",
  failed: "bad",
  cancelled: "neutral",
};

const pathOf = (id) => `v1/futures/${encodeURIComponent(id)}`;
const isUnfinished = (state) => state === "pending" || state === "running";
const cancel = (id) => request(pathOf(id), { method: "DELETE" });

/** One future, followed until it ends. */
export function futureView({ id, module, method, created }, signal) {
  const [heading, problem, outcome] = [html("div.caption"), html("div.problem"), html("div.stack")];
  const report = (error) => update(problem, errorBox(error));

  async function follow() {
    for (let wait = 0; ; wait = REFRESH_SECONDS) {
      const ask = () => promptText(`${pathOf(id)}?wait=${wait}`, signal);
      const reply = await persist(signal, ask, report);
      const { state, error } = parseJson(reply);
      const stop = () => cancel(id).catch((refusal) => fill(outcome, errorBox(refusal)));
      const canceller = isUnfinished(state) && carefulButton("Cancel", stop, { class: "danger" });
      update(problem);
      update(heading, html("span", badge(state, TONES[state]), html("code.muted", id)), canceller);
      if (isUnfinished(state)) continue;
      fill(
        outcome,
        state === "done" && resultView(reply, ""),
        state === "failed" && errorBox(error),
      );
      return;
    }
  }

  follow();
  return html(
    "div.stack",
    heading,
    html("p.muted", `${module}.${method}, submitted at ${clock(created)}`),
    argumentsView(id, signal),
    problem,
    outcome,
  );
}

function argumentsView(id, signal) {
  const content = html("div");
  const ask = () => promptly(`${pathOf(id)}/arguments`, signal);
  const note = (text) => update(content, html("p.muted", text));
  persist(signal, ask, (error) => note(error.message)).then(({ arguments: all }) => {
    const lines = all?.map(({ name, text }) => `${name} = ${text}`);
    if (lines?.length) fill(content, html("pre.code", lines.join("\n")));
    else note(all ? "None were given." : "This server no longer has them at hand.");
  });
  return html("details.future-arguments", { open: true }, html("summary", "Arguments"), content);
}

export function futuresPage(pageSignal) {
  const [list, problem, details] = [html("div"), html("div.problem"), html("div.docked")];
  const note = html("span.muted");
  let viewing = new AbortController();
  let listed = [];

  function view(future) {
    viewing.abort();
    viewing = new AbortController();
    const signal = AbortSignal.any([viewing.signal, pageSignal]);
    fill(details, card("Outcome", futureView(future, signal)));
  }

  function stop(future) {
    view(future);
    cancel(future.id).then(refresh, (error) => details.firstChild.append(errorBox(error)));
  }

  /** Rows neither come nor go under the pointer, or a click could meet another future. */
  function draw(futures) {
    const latest = new Map(futures.map((future) => [future.id, future]));
    const isHeld = listed.length > 0 && list.matches(":hover");
    listed = isHeld ? listed.map((future) => latest.get(future.id) ?? future) : futures;
    const hasMore = listed.filter(({ id }) => latest.has(id)).length < futures.length;
    update(note, hasMore ? MORE_TO_COME : `Up to ${LISTED}, the newest first`);
    update(list, listed.length ? table(listed, { view, stop }) : noFutures());
  }

  async function refresh() {
    try {
      const { futures } = await promptly(`v1/futures?limit=${LISTED}`, pageSignal);
      update(problem);
      draw(futures);
    } catch (error) {
      update(problem, errorBox(error));
    }
  }

  poll(pageSignal, REFRESH_SECONDS, refresh);
  const title = html("header.title", html("h1", "Futures"), note);
  return { element: html("div.page", title, problem, list, details) };
}

function noFutures() {
  return emptyState("No futures", html("p", "Submit one from a method's Call tab."));
}

/** In an order that no change of state disturbs. */
function table(futures, actions) {
  const headings = ["State", "Id", "Method", "Submitted", "Took", ""];
  const head = html(
    "tr",
    headings.map((text) => html("th", text)),
  );
  const rows = futures.toSorted((a, b) => b.created - a.created).map((one) => row(one, actions));
  return html("div.card.scroll", html("table.list", html("thead", head), html("tbody", rows)));
}

function row(future, { view, stop }) {
  const { id, state, module, version, method, created, finished } = future;
  const cells = [
    badge(state, TONES[state]),
    html("code", id),
    [
      html("a", { href: moduleRoute(module, method) }, `${module}.${method}`),
      html("small.muted", ` v${version}`),
    ],
    clock(created),
    finished ? duration(finished - created) : "",
    [
      isUnfinished(state) &&
        carefulButton("Cancel", () => stop(future), { class: "danger", "data-key": "cancel" }),
      " ",
      button("View", () => view(future)),
    ],
  ];
  return html(
    "tr",
    { "data-key": id },
    cells.map((cell) => html("td", cell)),
  );
}
