"""Summaries of measured latencies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .terminal import format_seconds, print_table, say

Report = dict[str, Any]

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def statistics_of(latencies: Sequence[float]) -> Report:
    mean = float(np.mean(latencies))
    percentiles = np.percentile(latencies, list(_PERCENTILES.values())).tolist()
    return {
        "runs": len(latencies),
        "calls_per_second": 1 / mean,
        "latency_seconds": {"mean": mean, **dict(zip(_PERCENTILES, percentiles, strict=True))},
    }


def show_latency(report: Report) -> None:
    latency = report["latency_seconds"]
    rate = f"{report['calls_per_second']:,.1f} calls a second"
    say(f"\nLatency of {report['runs']:,} calls ({rate})", bold=True)
    print_table(list(latency), [[*map(format_seconds, latency.values())]], numeric=latency)
