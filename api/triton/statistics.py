"""The statistics extension. What the service does not count for every protocol is counted here."""

import time
from dataclasses import dataclass, field
from typing import Any

from ...service.statistics import MethodStatistics


@dataclass(slots=True)
class Duration:
    count: int = 0
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.count += 1
        self.seconds += seconds

    def as_json(self) -> dict[str, int]:
        return {"count": self.count, "ns": max(round(self.seconds * 1e9), 0)}


@dataclass(slots=True)
class Counters:
    success: Duration = field(default_factory=Duration)
    fail: Duration = field(default_factory=Duration)
    compute_input: Duration = field(default_factory=Duration)
    compute_output: Duration = field(default_factory=Duration)
    rows: int = 0
    last_inference: float = 0.0

    def count_success(self, rows: int, start: float, decoded: float, computed: float) -> None:
        """The times are `time.perf_counter`'s."""
        now = time.perf_counter()
        self.success.add(now - start)
        self.compute_input.add(decoded - start)
        self.compute_output.add(now - computed)
        self.rows += rows
        self.last_inference = time.time()

    def as_json(self, shared: MethodStatistics) -> dict[str, Any]:
        waited, took = shared.queue_time, shared.latency
        durations = {
            "success": self.success,
            "fail": self.fail,
            "queue": Duration(waited.count, waited.total),
            "compute_input": self.compute_input,
            "compute_infer": Duration(took.count, took.total - waited.total),
            "compute_output": self.compute_output,
            "cache_hit": Duration(),
            "cache_miss": Duration(),
        }
        return {
            "last_inference": round(self.last_inference * 1000),
            "inference_count": self.rows,
            "execution_count": shared.batch_size.count,
            "inference_stats": {name: each.as_json() for name, each in durations.items()},
            "batch_stats": [],
            "response_stats": {},
            "memory_usage": [],
        }
