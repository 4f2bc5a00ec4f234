"""The passage of tensors to and from a session."""

import math
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import Any

import numpy as np

from ...ir.dtypes import Tensor
from .builder import INPUT, Operand, array_of
from .session import Borrowed, Session

_STAGED_BYTES = 32 << 10  # copying this much is quicker than wrapping it for ONNX Runtime


class Frame:
    """All that calls with the same shapes and numbers have in common, for one call at a time."""

    def __init__(self, session: Session, value_of: Callable[[Any], Any]) -> None:
        self.value_of = value_of
        self._session = session
        self._inputs = (c_void_p * len(session.feeds))()
        self._outputs = (c_void_p * len(session.results))()
        self._arguments: list[tuple[int, _Port]] = []
        self._numbers: list[Borrowed] = []
        for slot, feed in enumerate(session.feeds):
            port = _Port(self._inputs, slot, feed, value_of)
            if feed.op == INPUT:
                self._arguments.append((feed.attributes["position"], port))
            else:
                values = [value_of(number) for number in feed.attributes["values"]]
                self._numbers.append(port.send(array_of(values, feed.dtype).reshape(port.shape)))
        self._results = [
            _Port(self._outputs, slot, x, value_of) for slot, x in enumerate(session.results)
        ]

    def run(self, arguments: Sequence[Any]) -> list[Any] | None:
        """New arrays with the session's results, or None if it fails on these inputs."""
        sent = [port.send(arguments[position]) for position, port in self._arguments]
        filled = [
            port.stage or port.lend(np.empty(port.shape, port.dtype)) for port in self._results
        ]
        succeeded = self._session.run(self._inputs, self._outputs)
        del sent  # it kept the inputs alive until now
        if not succeeded:
            return None
        pairs = zip(self._results, filled, strict=True)
        return [value.array.copy() if port.stage else value.array for port, value in pairs]


class _Port:
    """One tensor's way in or out: through a buffer of its own if small, and else in place."""

    def __init__(
        self, handles: Any, slot: int, operand: Operand, value_of: Callable[[Any], Any]
    ) -> None:
        self._handles, self._slot = handles, slot
        self.shape, self.dtype = tuple(map(value_of, operand.shape)), operand.dtype
        is_small = math.prod(self.shape) * self.dtype.itemsize <= _STAGED_BYTES
        self.stage = self.lend(np.empty(self.shape, self.dtype)) if is_small else None

    def send(self, array: Tensor) -> Borrowed:
        if self.stage is None:
            return self.lend(np.require(array, self.dtype, ("C", "A")))
        self.stage.array[...] = array
        return self.stage

    def lend(self, array: Tensor) -> Borrowed:
        value = Borrowed(array)
        self._handles[self._slot] = value.handle
        return value
