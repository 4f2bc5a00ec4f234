// Watches and cancels futures: one of them, or all of the server's.

import { isDenied, parseJson, request, requestText } from "./api.js";
import { badge, button, card, emptyState, errorBox, fill, html, poll, whenChanged } from "./dom.js";
import { clock, duration } from "./format.js";
import { resultView } from "./result.js";
import { moduleRoute } from "./routes.js";

const REFRESH_SECONDS = 1;
const LISTED = 100;
const TONES = {
  pending: "warn",
  running: "accent",
  done: "good",
  failed: "bad",
  cancelled: "neutral",
};

const pathOf = (id) => `v1/futures/${encodeURIComponent(id)}`;
const isUnfinished = (state) => state === "pending" || state === "running";

/** One future, followed until it ends. */
export function futureView(id, signal) {
  const element = html("div.stack");

  const draw = whenChanged((reply) => {
    const { state, error } = parseJson(reply);
    const canceller = isUnfinished(state) && cancelButton(id, element);
    const heading = html(
      "div.caption",
      html("span", badge(state, TONES[state]), html("code.muted", id)),
      canceller,
    );
    fill(
      element,
      heading,
      state === "done" && resultView(reply, ""),
      state === "failed" && errorBox(error),
    );
  });

  async function follow() {
    for (let wait = 0; ; wait = REFRESH_SECONDS) {
      const reply = await requestText(`${pathOf(id)}?wait=${wait}`, { signal });
      draw(reply);
      if (!isUnfinished(parseJson(reply).state)) return;
    }
  }

  follow().catch((error) => fill(element, errorBox(error)));
  return element;
}

export function futuresPage(pageSignal) {
  const list = html("div");
  const details = html("div");
  const denied = new AbortController();
  let viewing = new AbortController();

  function view(id) {
    viewing.abort();
    viewing = new AbortController();
    fill(details, card("Outcome", futureView(id, AbortSignal.any([viewing.signal, pageSignal]))));
    details.scrollIntoView({ block: "nearest" });
  }

  const draw = whenChanged(({ futures, error }) => {
    if (error) return fill(list, errorBox(error));
    if (!futures.length)
      return fill(
        list,
        emptyState("No futures", html("p", "Submit one from a method's Call tab.")),
      );
    const headings = ["State", "Id", "Method", "Submitted", "Took", ""].map((text) =>
      html("th", text),
    );
    const rows = futures.map((future) => futureRow(future, view, details));
    return fill(
      list,
      html(
        "div.card.scroll",
        html("table.list", html("thead", html("tr", headings)), html("tbody", rows)),
      ),
    );
  });

  poll(AbortSignal.any([pageSignal, denied.signal]), REFRESH_SECONDS, async () => {
    try {
      draw(await request(`v1/futures?limit=${LISTED}`));
    } catch (error) {
      draw({ error: { code: error.code, message: error.message } });
      if (isDenied(error)) denied.abort();
    }
  });

  const note = html("span.muted", `Unfinished ones first, then the newest, up to ${LISTED}`);
  return {
    element: html("div.page", html("header.title", html("h1", "Futures"), note), details, list),
  };
}

function futureRow({ id, state, module, version, method, created, finished }, view, problems) {
  const action = isUnfinished(state) ? cancelButton(id, problems) : button("View", () => view(id));
  const cells = [
    badge(state, TONES[state]),
    html("code", id),
    [
      html("a", { href: moduleRoute(module, method) }, `${module}.${method}`),
      html("small.muted", ` v${version}`),
    ],
    clock(created),
    finished ? duration(finished - created) : "",
    action,
  ];
  return html(
    "tr",
    cells.map((cell) => html("td", cell)),
  );
}

/** A refusal is shown in `problems`. */
function cancelButton(id, problems) {
  const cancel = () =>
    request(pathOf(id), { method: "DELETE" }).catch((error) => fill(problems, errorBox(error)));
  return button("Cancel", cancel, { class: "danger" });
}
