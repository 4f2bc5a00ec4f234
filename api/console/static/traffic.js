// A method's throughput and latency, from every caller.

import { drawChart } from "./chart.js";
import { card, html, stat, update } from "./dom.js";
import { brief, duration, whole } from "./format.js";
import { HISTORY_SECONDS, metricEvents, trafficOf } from "./metrics.js";

const orDash = (seconds) => (seconds === null ? "–" : duration(seconds));

const CHARTS = [
  {
    title: "Throughput",
    series: [
      { key: "calls", tone: "accent", isFilled: true },
      { key: "errors", tone: "bad" },
    ],
    format: (rate) => `${brief(rate)}/s`,
    idleTop: 1,
    stats: (totals) => [stat("Calls", whole(totals.calls)), stat("Errors", whole(totals.errors))],
  },
  {
    title: "Latency in the server",
    series: [
      { key: "p50", tone: "accent" },
      { key: "p95", tone: "warn" },
    ],
    format: duration,
    idleTop: 1e-3,
    stats: (totals) => ["mean", "p50", "p95"].map((key) => stat(key, orDash(totals[key]))),
  },
];

export function trafficView(module, method, signal) {
  const views = CHARTS.map((chart) => ({
    chart,
    stats: html("div.stats"),
    plot: html("div.chart"),
  }));

  function draw() {
    if (!views[0].plot.isConnected) return;
    const { totals, points } = trafficOf(module, method);
    for (const { chart, stats, plot } of views) {
      const legend = chart.series.map(({ key, tone }) => html(`span.key.${tone}`, key));
      update(stats, chart.stats(totals), html("div.legend", legend));
      drawChart(plot, points, { ...chart, seconds: HISTORY_SECONDS });
    }
  }

  metricEvents.addEventListener("sample", draw, { signal });
  addEventListener("resize", draw, { signal });
  return { elements: views.map(({ chart, stats, plot }) => card(chart.title, stats, plot)), draw };
}
