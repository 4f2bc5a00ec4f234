"""Counters for one method. They are plain numbers, since every request adds to them."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from .errors import Failure

_SECONDS = (
    1e-4,
    2.5e-4,
    5e-4,
    1e-3,
    2.5e-3,
    5e-3,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    10,
    60,
)
_CALLS = (1, 2, 4, 8, 16, 32, 64, 128)


class Histogram:
    def __init__(self, bounds: tuple[float, ...] = _SECONDS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # the last is for values past every bound
        self.total = 0.0

    @property
    def count(self) -> int:
        return sum(self.counts)

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


@dataclass
class MethodStatistics:
    outcomes: Counter[str] = field(default_factory=Counter)  # "ok", or an error's code
    latency: Histogram = field(default_factory=Histogram)  # from acceptance to the outcome
    queue_time: Histogram = field(default_factory=Histogram)
    batch_size: Histogram = field(default_factory=lambda: Histogram(_CALLS))  # once an execution

    def count_failure(self, error: BaseException) -> None:
        """Once, though both the scheduler and the request's ticket may see it."""
        if vars(error).get("counted_in") != id(self):
            vars(error)["counted_in"] = id(self)
            self.outcomes[Failure.of(error).code] += 1

    def count_pipeline(self, seconds: float) -> None:
        """An answer from a model that only calls others."""
        self.outcomes["ok"] += 1
        self.latency.observe(seconds)
        self.count_direct_start()

    def count_direct_start(self) -> None:
        """A call that ran alone and did not wait belongs in the first bucket of both."""
        self.queue_time.counts[0] += 1
        self.batch_size.counts[0] += 1
        self.batch_size.total += 1


@dataclass
class ShadowReport:
    """How a shadow has fared on this server, since it became one."""

    same: int = 0
    different: int = 0
    failed: int = 0
    shed: int = 0
    max_difference: float = 0.0  # between two finite numbers in the same place
    live_seconds: float = 0.0  # summed over the calls that were compared
    shadow_seconds: float = 0.0
    last_error: str | None = None
