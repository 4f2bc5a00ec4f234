"""The callable that the runtime gets for a group."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_void_p
from typing import Any

import numpy as np

from ...ir.dtypes import Tensor
from .builder import INPUT, Operand, array_of
from .lowering import LoweredGroup
from .model import build_session
from .rewrites import optimize
from .session import borrow
from .sizes import Symbol

_KEPT_FRAMES = 128
_STAGED_BYTES = 32 << 10  # copying this much is quicker than wrapping it for ONNX Runtime


class OrtGroup:
    """Returns the group's outputs, or None if a condition, a lookup or an alarm turns it down."""

    def __init__(self, group: LoweredGroup, int8: bool) -> None:
        self._group = group
        tensors = [output for output in group.outputs if isinstance(output, Operand)]
        tensors, alarm = optimize(group.builder, tensors, int8)
        self._has_alarm = alarm is not None
        self._results = _own_buffers([*tensors, alarm] if alarm else tensors)
        self._session, self._feeds = build_session(self._results)
        self._varying = [i for i, formal in enumerate(group.inputs) if _varies(formal)]
        self._frames: OrderedDict[tuple[Any, ...], _Frame] = OrderedDict()

    def __call__(self, *arguments: Any) -> list[Any] | None:
        key = tuple([_signature(arguments[i]) for i in self._varying])
        # Taking the frame out keeps it from other threads, and putting it back marks it as recent.
        frame = self._frames.pop(key, None) or self._new_frame(arguments)
        if frame is None:
            return None
        results = frame.run(self._session.run, arguments)
        self._frames[key] = frame
        if results is None or (self._has_alarm and math.isnan(results.pop())):
            return None
        for position, number in frame.numbers:
            results.insert(position, number)
        return results

    def _new_frame(self, arguments: Sequence[Any]) -> "_Frame | None":
        if len(self._frames) >= _KEPT_FRAMES:
            self._frames.popitem(last=False)
        try:
            value_of = self._group.builder.sizes.evaluate(self._numbers_in(arguments))
            return _Frame(self._feeds, self._results, self._group.outputs, value_of)
        except Exception:  # NumPy will meet the same fault, if it is one, and word it as torch does
            return None

    def _numbers_in(self, arguments: Sequence[Any]) -> Iterator[Any]:
        """The inputs of the size program."""
        for formal, given in zip(self._group.inputs, arguments, strict=True):
            if isinstance(formal, Symbol):
                yield given
            else:
                sizes = zip(formal.shape, given.shape, strict=True)
                yield from (size for known, size in sizes if isinstance(known, Symbol))


def _varies(formal: Operand | Symbol) -> bool:
    return isinstance(formal, Symbol) or any(isinstance(size, Symbol) for size in formal.shape)


def _signature(argument: Any) -> Any:
    return argument.shape if isinstance(argument, np.ndarray) else repr(argument)  # 0.0 == -0.0


def _own_buffers(results: list[Operand]) -> list[Operand]:
    """The results, with a copy in place of each that is an input, a constant or a repeat."""
    distinct: dict[Operand, None] = {}
    for x in results:
        while x in distinct or not x.inputs:
            x = x.builder.emit("Identity", x, shape=x.shape)
        distinct[x] = None
    return list(distinct)


class _Frame:
    """All that calls with the same shapes and numbers have in common, for one call at a time."""

    def __init__(
        self,
        feeds: list[Operand],
        results: list[Operand],
        outputs: list[Any],
        value_of: Callable[[Any], Any],
    ) -> None:
        self.numbers = [(i, value_of(x)) for i, x in enumerate(outputs) if type(x) is not Operand]
        self._inputs, self._outputs = (c_void_p * len(feeds))(), (c_void_p * len(results))()
        self._arguments: list[tuple[int, _Port]] = []
        self._fixed: list[_Port] = []
        for slot, feed in enumerate(feeds):
            port = _Port(self._inputs, slot, feed, value_of)
            if feed.op == INPUT:
                self._arguments.append((feed.attributes["position"], port))
            else:
                values = [value_of(number) for number in feed.attributes["values"]]
                port.send(array_of(values, feed.dtype).reshape(port.shape))
                self._fixed.append(port)
        self._results = [_Port(self._outputs, i, x, value_of) for i, x in enumerate(results)]

    def run(self, run: Callable[[Any, Any], bool], arguments: Sequence[Any]) -> list[Any] | None:
        try:
            for position, port in self._arguments:
                port.send(arguments[position])
            for port in self._results:
                port.prepare()
            succeeded = run(self._inputs, self._outputs)
        finally:
            for _, port in self._arguments:
                port.loan = None
        results = [port.receive() for port in self._results]
        return results if succeeded else None


class _Port:
    """One tensor's way in or out: through a buffer of its own if small, and else in place."""

    def __init__(
        self, handles: Any, slot: int, operand: Operand, value_of: Callable[[Any], Any]
    ) -> None:
        self._handles, self._slot = handles, slot
        self.shape, self._dtype = tuple(map(value_of, operand.shape)), operand.dtype
        self._is_staged = math.prod(self.shape) * self._dtype.itemsize <= _STAGED_BYTES
        self.loan: Any = None
        if self._is_staged:
            self._buffer = np.empty(self.shape, self._dtype)
            self._value = borrow(self._buffer)
            handles[slot] = self._value.handle

    def send(self, array: Tensor) -> None:
        if self._is_staged:
            self._buffer[...] = array
        else:
            self._lend(np.require(array, self._dtype, ("C", "A")))

    def prepare(self) -> None:
        if not self._is_staged:
            self._lend(np.empty(self.shape, self._dtype))

    def receive(self) -> Tensor:
        if self._is_staged:
            return self._buffer.copy()
        (array, _), self.loan = self.loan, None
        return array  # type: ignore[no-any-return]

    def _lend(self, array: Tensor) -> None:
        value = borrow(array)
        self._handles[self._slot], self.loan = value.handle, (array, value)
