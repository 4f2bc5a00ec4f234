// The Call tab: a form made from the method's schema, the result, and the method's traffic.

import { apiKey, methodPath, request, requestText, urlOf } from "./api.js";
import { button, card, carefulButton, emptyState, errorBox, fill, html } from "./dom.js";
import { fieldFor } from "./fields.js";
import { counted, duration } from "./format.js";
import { futureView } from "./futures.js";
import { resultView } from "./result.js";
import { trafficView } from "./traffic.js";
import { parseType } from "./types.js";

const LONGEST_CURL_BODY = 2000;

const forms = new Map(); // What was typed outlives its page, while the method takes the same.

export function callTab(module, method, pageSignal) {
  const path = methodPath(module.name, method.name);
  const recorded = method.inputs.filter(({ source }) => source === "trace" || source === "export");
  const formKey = JSON.stringify([path, method.signature, recorded]);
  const fields = forms.get(formKey) ?? argumentFields(method);
  const keep = () => void forms.set(formKey, fields); // Until then it follows the served calls.
  const repeats = html("input.count", {
    type: "number",
    min: 1,
    max: 1e6,
    value: 1,
    required: true,
  });
  const stopButton = button("Stop", () => calling.abort(), { hidden: true });
  const outcome = html(
    "div.outcome",
    emptyState("No result yet", html("p", "Run the method to see it here.")),
  );
  let calling = new AbortController();

  /** Ends whatever the last click began, and gives `action` the form as a request's body. */
  async function start(action) {
    calling.abort();
    calling = new AbortController();
    const { signal } = calling;
    const isLatest = () => signal === calling.signal;
    stopButton.hidden = false;
    for (const field of fields) field.report(null);
    try {
      await action(bodyOf(fields), AbortSignal.any([signal, pageSignal]));
    } catch (error) {
      const culprit = fields.find(({ name }) => name === error.path?.split("[")[0]);
      if (!isLatest()) return;
      culprit?.report(error);
      const summary = signal.aborted ? "Stopped" : culprit && `Check the argument ${culprit.name}`;
      fill(outcome, summary ? emptyState(summary) : errorBox(error));
    }
    if (isLatest()) stopButton.hidden = true;
  }

  async function run(body, signal) {
    const total = repeats.valueAsNumber;
    const seconds = [];
    const progress = html("progress", { max: total, "aria-label": "Calls" });
    fill(outcome, emptyState("Running…", progress));
    let reply;
    while (seconds.length < total) {
      const started = performance.now();
      reply = await requestText(`${path}/run`, { method: "POST", body, signal });
      progress.value = seconds.push((performance.now() - started) / 1000);
    }
    fill(
      outcome,
      resultView(reply, timing(seconds)),
      body.length <= LONGEST_CURL_BODY && curlLine(path, body),
    );
  }

  async function submit(body, signal) {
    const { id } = await request(`${path}/run-async`, { method: "POST", body, signal });
    const future = { id, module: module.name, method: method.name, created: Date.now() / 1000 };
    fill(outcome, futureView(future, signal));
  }

  function onsubmit(event) {
    event.preventDefault();
    start(run);
  }

  const form = html(
    "form.stack.arguments",
    { onsubmit, oninput: keep, onclick: keep },
    fields.length
      ? fields.map((field) => field.row)
      : html("p.muted", "The method takes no arguments."),
    html(
      "footer",
      html("button.primary", { onclick: (event) => event.detail < 2 }, "Run"),
      html("label.inline", "Calls", repeats),
      stopButton,
      html("span.spacer"),
      carefulButton("Submit as a future", () => start(submit)),
    ),
  );
  const traffic = trafficView(module.name, method.name, pageSignal);
  return {
    element: html("div.call", card("Arguments", form), card("Result", outcome), traffic.elements),
    onShown: traffic.draw,
  };
}

function argumentFields({ arguments: all, inputs }) {
  return all.map(({ name, type, required, default: initial }) => {
    const known = inputs
      .filter(({ keys }) => keys[0] === name)
      .map((tensor) => ({ ...tensor, keys: tensor.keys.slice(1) }));
    const { element, read } = fieldFor(
      parseType(type),
      name,
      required ? undefined : initial,
      known,
    );
    const heading = html("div", html("code.name", name), html("code.muted", type));
    const problem = html("div.problem");
    const report = (error) => fill(problem, error && errorBox({ message: error.message }));
    return { name, read, report, row: html("div.argument", heading, element, problem) };
  });
}

function bodyOf(fields) {
  const members = fields.map(({ name, read }) => `${JSON.stringify(name)}: ${read()}`);
  return `{"kwargs": {${members.join(", ")}}}`;
}

function timing(seconds) {
  const median = duration(seconds.toSorted((a, b) => a - b)[seconds.length >> 1]);
  if (seconds.length === 1) return `Round trip: ${median}`;
  return `The last of ${counted(seconds.length, "call")}. Median round trip: ${median}`;
}

function curlLine(path, body) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const key = apiKey() && ' -H "Authorization: Bearer $KEY"';
  const command = `curl ${quoted(urlOf(`${path}/run`))}${key} -d ${quoted(body)}`;
  return html("details", html("summary", "The same call with curl"), html("pre.code", command));
}
