"""Decides which calls of a group are worth a capture, and keeps a bounded number of them."""

from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_CAPTURES = 16
_CALLS_BEFORE_CAPTURE = 2
_CALLS_BETWEEN_HALVINGS = 1024
# A capture costs as much as many calls, so sizes that are equally common must not take turns.
_LEAD_TO_REPLACE = 16


class CaptureCache(Generic[T]):
    """Holds the signatures that were most common of late. Use it only while queueing."""

    def __init__(self, capacity: int = MAX_CAPTURES) -> None:
        self._capacity = capacity
        self._captures: dict[Hashable, T | None] = {}
        self._calls: Counter[Hashable] = Counter()
        self._calls_since_halving = 0

    def find(self, signature: Hashable) -> T | None:
        """Counts as a call."""
        self._calls_since_halving += 1
        if self._calls_since_halving > _CALLS_BETWEEN_HALVINGS:
            self._calls = Counter({key: n // 2 for key, n in self._calls.items() if n > 1})
            self._calls_since_halving = 0
        self._calls[signature] += 1
        return self._captures.get(signature)

    def wants(self, signature: Hashable) -> bool:
        if signature in self._captures:
            return False
        if len(self._captures) < self._capacity:
            return self._calls[signature] >= _CALLS_BEFORE_CAPTURE
        return self._calls[signature] >= 2 * self._calls[self._rarest()] + _LEAD_TO_REPLACE

    def add(self, signature: Hashable, capture: T | None) -> None:
        """None stands for a capture that failed, and keeps it from being tried on every call."""
        if len(self._captures) >= self._capacity:
            del self._captures[self._rarest()]
        self._captures[signature] = capture

    def clear(self) -> None:
        self._captures.clear()
        self._calls.clear()

    def _rarest(self) -> Hashable:
        return min(self._captures, key=self._calls.__getitem__)
