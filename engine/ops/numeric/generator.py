"""A random generator that draws the same numbers from a seed as torch's CPU generator."""

import threading
from typing import Any

import numpy as np

from ...ir.dtypes import FLOAT32, FLOAT64, INT64, DType, Tensor

_BLOCK = 16  # torch makes normal numbers sixteen at a time
_LARGEST_32_BIT_SPAN = 1 << 28


class Generator:
    """The Mersenne Twister, with torch's ways of turning its words into numbers."""

    def __init__(self, seed: int | None = None) -> None:
        self._state = np.random.RandomState(None if seed is None else seed % (1 << 32))
        self._spare_normals: list[float] = []
        self._lock = threading.Lock()

    def uniform(self, count: int, dtype: DType = FLOAT64) -> Tensor:
        """In [0, 1), as float64 if that is the dtype, and otherwise as float32."""
        if dtype == FLOAT64:
            return np.asarray((self._long_words(count) % (1 << 53)) * 2.0**-53)
        return np.asarray((self._words(count) % (1 << 24)).astype(FLOAT32) * 2.0**-24)

    def integers(self, count: int, low: int, high: int) -> Tensor:
        span = high - low
        words = self._words(count) if span < _LARGEST_32_BIT_SPAN else self._long_words(count)
        return np.asarray((words % span).astype(INT64) + low)

    def normal(self, count: int, dtype: DType) -> Tensor:
        if count < _BLOCK:
            return self._few_normals(count)
        values = self.uniform(count, dtype)
        whole = count - count % _BLOCK
        values[:whole] = _box_muller(values[:whole])
        if whole < count:
            values[-_BLOCK:] = _box_muller(self.uniform(_BLOCK, dtype))
        return values

    def numpy(self) -> "np.random.RandomState":
        """The same stream, for distributions whose draws need not be torch's."""
        return self._state

    def permutation(self, count: int) -> Tensor:
        """The Fisher-Yates shuffle, in which step i swaps item i with a later one, all at once."""
        steps = np.arange(count)
        targets = steps.copy()
        targets[:-1] += self._words(max(count - 1, 0)).astype(INT64) % (count - steps[:-1])
        order = np.argsort(targets, kind="stable")
        repeats = targets[order[1:]] == targets[order[:-1]]
        earlier_visit = np.full(count, -1)
        earlier_visit[order[1:][repeats]] = order[:-1][repeats]

        # What lies at i when step i comes was left there by the last step that aimed at i.
        last_visit = np.full(count, -1)
        np.maximum.at(last_visit, targets, np.where(targets == steps, -1, steps))
        origin = np.where(last_visit < 0, steps, last_visit)
        while not np.array_equal(origin, further := origin[origin]):
            origin = further
        return np.where(earlier_visit < 0, targets, origin[earlier_visit])

    def _few_normals(self, count: int) -> Tensor:
        with self._lock:
            missing = count - len(self._spare_normals)
            angle, height = self.uniform((missing + 1) // 2 * 2).reshape(-1, 2).T
            points = np.sqrt(-2 * np.log1p(-height)) * np.exp(2j * np.pi * angle)
            values = np.concatenate([self._spare_normals, points.view(FLOAT64)])
            self._spare_normals = values[count:].tolist()
            return values[:count]

    def _words(self, count: int) -> Any:
        return self._state.randint(0, 1 << 32, count, np.uint32)

    def _long_words(self, count: int) -> Any:
        high, low = self._words(2 * count).astype(np.uint64).reshape(-1, 2).T
        return high << 32 | low


def _box_muller(uniform: Tensor) -> Any:
    height, turn = uniform.reshape(-1, 2, _BLOCK // 2).transpose(1, 0, 2)
    radius, angle = np.sqrt(-2 * np.log(1 - height)), 2 * np.pi * turn
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).ravel()
