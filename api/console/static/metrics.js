// Samples /metrics while the console is open, and turns the counters into rates and percentiles.

import { promptText } from "./api.js";
import { poll } from "./dom.js";

export const HISTORY_SECONDS = 180;
const SAMPLE_SECONDS = 2;
const LONGEST_INTERVAL_SECONDS = 5; // A longer one, as in a hidden tab, is drawn as a gap.
const SAMPLE =
  /^jitserve_(requests_total|request_seconds_bucket|request_seconds_sum)\{(.*)\} (\S+)$/gm;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;

/** Fires "sample" after each one. */
export const metricEvents = new EventTarget();

let samples = []; // {time, methods}, where `methods` maps a key to its counters over all versions,
// and is null if the server did not answer

const keyOf = (module, method) => `${module}/${method}`;
const noCounters = () => ({ calls: 0, errors: 0, seconds: 0, buckets: new Map() });

export function watchMetrics(signal) {
  poll(signal, SAMPLE_SECONDS, async () => {
    const text = await promptText("metrics").catch(() => null); // The sidebar reports an outage.
    const time = Date.now() / 1000;
    samples = samples.filter((sample) => sample.time > time - HISTORY_SECONDS);
    samples.push({ time, methods: text === null ? null : parseMetrics(text) });
    metricEvents.dispatchEvent(new Event("sample"));
  });
}

/** The method's totals, and a point for each interval between two samples. */
export function trafficOf(module, method) {
  const countersIn = ({ methods }) =>
    methods && (methods.get(keyOf(module, method)) ?? noCounters());
  const counters = samples.map(countersIn);
  const points = samples.slice(1).map(({ time }, i) => {
    const elapsed = time - samples[i].time;
    if (!counters[i] || !counters[i + 1] || elapsed > LONGEST_INTERVAL_SECONDS) {
      return { time, calls: null, errors: null, ...latencies(noCounters()) };
    }
    const change = difference(counters[i + 1], counters[i]);
    return {
      time,
      calls: change.calls / elapsed,
      errors: change.errors / elapsed,
      ...latencies(change),
    };
  });
  const totals = counters.findLast(Boolean) ?? noCounters();
  return { totals: { ...totals, ...latencies(totals) }, points };
}

function parseMetrics(text) {
  const methods = new Map();
  for (const [, name, labelText, valueText] of text.matchAll(SAMPLE)) {
    const labels = Object.fromEntries(
      [...labelText.matchAll(LABEL)].map((match) => match.slice(1)),
    );
    const key = keyOf(labels.module, labels.method);
    if (!methods.has(key)) methods.set(key, noCounters());
    const [counters, value] = [methods.get(key), Number(valueText)];
    if (name === "requests_total") {
      counters.calls += value;
      if (labels.outcome !== "ok") counters.errors += value;
    } else if (name === "request_seconds_sum") {
      counters.seconds += value;
    } else {
      const bound = labels.le === "+Inf" ? Infinity : Number(labels.le);
      counters.buckets.set(bound, (counters.buckets.get(bound) ?? 0) + value);
    }
  }
  return methods;
}

function difference(now, before) {
  if (now.calls < before.calls) return noCounters(); // The server restarted, or dropped a version.
  const buckets = [...now.buckets].map(([bound, count]) => [
    bound,
    count - (before.buckets.get(bound) ?? 0),
  ]);
  return {
    calls: now.calls - before.calls,
    errors: now.errors - before.errors,
    seconds: now.seconds - before.seconds,
    buckets: new Map(buckets),
  };
}

function latencies({ seconds, buckets }) {
  const count = buckets.get(Infinity);
  if (!count) return { mean: null, p50: null, p95: null };
  return {
    mean: seconds / count,
    p50: quantile(buckets, 0.5 * count),
    p95: quantile(buckets, 0.95 * count),
  };
}

/** Interpolates within the cumulative bucket that holds `rank`, as Prometheus does. */
function quantile(buckets, rank) {
  let [lower, below] = [0, 0];
  for (const [upper, count] of buckets) {
    if (upper === Infinity) break;
    if (count >= rank) return lower + ((upper - lower) * (rank - below)) / (count - below);
    [lower, below] = [upper, count];
  }
  return lower;
}
