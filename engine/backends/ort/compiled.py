"""The callable that the runtime gets for a group."""

import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .builder import Operand
from .frame import Frame
from .lowering import LoweredGroup
from .model import build_session
from .rewrites import optimize
from .sizes import Symbol, require, same

_KEPT_FRAMES = 128


class OrtGroup:
    """Returns the group's outputs, or None if a condition, a lookup or an alarm turns it down."""

    def __init__(self, group: LoweredGroup, int8: bool) -> None:
        self._group = group
        tensors = [output for output in group.outputs if isinstance(output, Operand)]
        tensors, alarm = optimize(group.builder, tensors, int8)
        self._has_alarm = alarm is not None
        self._session = build_session(_own_buffers([*tensors, alarm] if alarm else tensors))
        self._numbers = [(i, x) for i, x in enumerate(group.outputs) if not isinstance(x, Operand)]
        self._frames: OrderedDict[tuple[Any, ...], Frame] = OrderedDict()

    def __call__(self, *arguments: Any) -> list[Any] | None:
        key = tuple(map(_signature, arguments))
        # Taking the frame out keeps it from other threads, and putting it back marks it as recent.
        frame = self._frames.pop(key, None) or self._new_frame(arguments)
        if frame is None:
            return None
        results = frame.run(arguments)
        self._frames[key] = frame
        if results is None or (self._has_alarm and math.isnan(results.pop())):
            return None
        for position, number in self._numbers:
            results.insert(position, frame.value_of(number))
        return results

    def _new_frame(self, arguments: Sequence[Any]) -> Frame | None:
        if len(self._frames) >= _KEPT_FRAMES:
            self._frames.popitem(last=False)
        try:
            value_of = self._group.builder.sizes.evaluate([*self._numbers_in(arguments)])
            return Frame(self._session, value_of)
        except Exception:  # NumPy will meet the same fault, if it is one, and word it as torch does
            return None

    def _numbers_in(self, arguments: Sequence[Any]) -> Iterator[Any]:
        """The inputs of the size program. Raises if a tensor is not of its declared type."""
        for formal, given in zip(self._group.inputs, arguments, strict=True):
            if isinstance(formal, Symbol):
                yield given
                continue
            require(given.dtype == formal.dtype, "an input has another dtype")
            for known, size in zip(formal.shape, given.shape, strict=True):
                if isinstance(known, Symbol):
                    yield size
                else:
                    same(known, size)


def _signature(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return argument.shape, argument.dtype
    return repr(argument)  # which tells 0.0 from -0.0


def _own_buffers(results: list[Operand]) -> list[Operand]:
    """The results, with a copy in place of each that is an input, a constant or a repeat."""
    distinct: dict[Operand, None] = {}
    for x in results:
        while x in distinct or not x.inputs:
            x = x.builder.emit("Identity", x, shape=x.shape)
        distinct[x] = None
    return list(distinct)
