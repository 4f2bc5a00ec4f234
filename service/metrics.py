"""The service's counters in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.process_collector import ProcessCollector

from .admission import Backlog
from .catalog import ModuleEntry
from .statistics import Histogram, MethodStatistics

_LABELS = ["module", "version", "method"]
_HISTOGRAMS = {
    "latency": ("jitserve_request_seconds", "Time from accepting a call to its outcome."),
    "queue_time": ("jitserve_queue_seconds", "Time that a call waited before it started."),
    "batch_size": ("jitserve_batch_size", "Calls in one execution."),
}
_EXECUTOR_COUNTERS = {
    "guard_hits": "Guards that passed.",
    "guard_misses": "Guards that failed, so that a fallback ran.",
    "group_runs": "Calls that a compiled group answered.",
    "group_declines": "Calls that a compiled group left to NumPy.",
    "compile_seconds": "Time spent building plans.",
}


@dataclass
class MethodSample:
    labels: list[str]
    statistics: MethodStatistics
    debug_state: Mapping[str, Any]  # empty if the version is not loaded


@dataclass
class Snapshot:
    methods: list[MethodSample]
    backlogs: Mapping[str, Backlog]
    gauges: Mapping[str, tuple[str, int]]  # help text and value, by name
    responses: Mapping[int, int]  # by HTTP status
    modules: Mapping[str, ModuleEntry]

    def render(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield self._requests()
        yield from self._histograms()
        yield from self._executor_counters()
        yield self._last_declines()
        yield from self._queues()
        yield from self._rollouts()
        yield self._responses()
        for name, (text, value) in self.gauges.items():
            yield GaugeMetricFamily(f"jitserve_{name}", text, value)
        yield from ProcessCollector(registry=None).collect()

    def _requests(self) -> Metric:
        labels = [*_LABELS, "outcome"]
        family = CounterMetricFamily(
            "jitserve_requests", "Calls that ended, or were refused.", labels=labels
        )
        for method in self.methods:
            for outcome, count in method.statistics.outcomes.items():
                family.add_metric([*method.labels, outcome], count)
        return family

    def _histograms(self) -> Iterator[Metric]:
        for attribute, (name, text) in _HISTOGRAMS.items():
            family = HistogramMetricFamily(name, text, labels=_LABELS)
            for method in self.methods:
                histogram = getattr(method.statistics, attribute)
                family.add_metric(method.labels, _buckets(histogram), histogram.total)
            yield family

    def _executor_counters(self) -> Iterator[Metric]:
        for name, text in _EXECUTOR_COUNTERS.items():
            family = CounterMetricFamily(f"jitserve_{name}", text, labels=_LABELS)
            for method in self.methods:
                if name in method.debug_state:
                    family.add_metric(method.labels, method.debug_state[name])
            yield family

    def _last_declines(self) -> Metric:
        text = "1 for each reason for which a group last declined a call."
        family = GaugeMetricFamily("jitserve_last_decline", text, labels=[*_LABELS, "reason"])
        for method in self.methods:
            for reason in method.debug_state.get("last_declines", ()):
                family.add_metric([*method.labels, reason], 1)
        return family

    def _queues(self) -> Iterator[Metric]:
        calls = GaugeMetricFamily("jitserve_queue_requests", "Waiting calls.", labels=["module"])
        size = GaugeMetricFamily("jitserve_queue_bytes", "Waiting arguments.", labels=["module"])
        for module, backlog in self.backlogs.items():
            calls.add_metric([module], backlog.jobs)
            size.add_metric([module], backlog.bytes)
        yield from (calls, size)

    def _rollouts(self) -> Iterator[Metric]:
        def family(kind: Any, name: str, text: str, *labels: str) -> Any:
            return kind(f"jitserve_{name}", text, labels=["module", "version", *labels])

        shares = family(GaugeMetricFamily, "traffic_share", "A version's share of unpinned calls.")
        calls = family(CounterMetricFamily, "shadow_calls", "Copies of calls.", "outcome")
        seconds = family(CounterMetricFamily, "shadow_seconds", "Time of compared calls.", "side")
        gap = family(
            GaugeMetricFamily, "shadow_max_difference", "From the answers that callers got."
        )
        for name, entry in self.modules.items():
            for number, share in entry.shares.items():
                shares.add_metric([name, str(number)], share)
            if entry.shadow:
                report, labels = entry.shadow.shadow_report, [name, str(entry.record.shadow)]
                for outcome in ("same", "different", "failed", "shed"):
                    calls.add_metric([*labels, outcome], getattr(report, outcome))
                seconds.add_metric([*labels, "live"], report.live_seconds)
                seconds.add_metric([*labels, "shadow"], report.shadow_seconds)
                gap.add_metric(labels, report.max_difference)
        yield from (shares, calls, seconds, gap)

    def _responses(self) -> Metric:
        family = CounterMetricFamily("jitserve_responses", "Replies sent.", labels=["status"])
        for status, count in self.responses.items():
            family.add_metric([str(status)], count)
        return family


def _buckets(histogram: Histogram) -> list[tuple[str, int]]:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    return list(zip(bounds, accumulate(histogram.counts), strict=True))
