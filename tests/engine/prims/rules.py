"""The trial that every rule gets: its kernel's answers on awkward values, sizes and dtypes."""

import numpy as np

from jitserve.engine import JitError
from jitserve.engine.ir.dtypes import BFLOAT16
from tests.engine.groups import Calls, Fused, with_value

_SPECIAL = {"float32": [np.nan, np.inf, -np.inf], "int64": [-1, 2**32 - 1, -(2**63)]}
_OTHER_DTYPES = [np.float64, BFLOAT16, np.int32, np.uint8, np.bool_]


def assert_lowers(function, *inputs):
    """A static and a dynamic group answer, and no call that passes their guards goes wrong."""
    program = Calls(function, *inputs)
    for dynamic in (False, True):
        fused = program.compile(dynamic)
        fused.assert_answers(*inputs)
        for changed in _with_special_values(inputs):
            fused.assert_agrees(*changed)
    for changed in _with_other_sizes(inputs):
        fused.assert_agrees(*changed)
    for dtype in _OTHER_DTYPES:
        assert_agrees_in(dtype, program)


def assert_agrees_in(dtype, program):
    """With that dtype in the place of float32. A rule may refuse it, and so may the kernel."""
    inputs = [_converted(x, dtype) for x in program.examples]
    try:
        fused = Fused(program.graph, inputs)
    except JitError:
        return
    assert fused.assert_agrees(*inputs) or fused.refusals


def _converted(x, dtype):
    if not isinstance(x, np.ndarray) or x.dtype != np.float32:
        return x
    is_whole = np.dtype(dtype).kind in "iub"
    return (
        (np.clip(np.nan_to_num(x), -9, 9) * 3).astype(np.int64).astype(dtype)
        if is_whole
        else x.astype(dtype)
    )


def _tensor_positions(inputs):
    return [i for i, x in enumerate(inputs) if isinstance(x, np.ndarray)]


def _with_special_values(inputs):
    for position in _tensor_positions(inputs):
        x = inputs[position]
        for value in _SPECIAL.get(x.dtype.name, []):
            for at in (0, x.size // 2, -1):
                yield [*inputs[:position], with_value(x, value, at), *inputs[position + 1 :]]


def _with_other_sizes(inputs):
    """Each size changed wherever it occurs, and each axis changed on its own."""
    places = [(i, axis) for i in _tensor_positions(inputs) for axis in range(inputs[i].ndim)]
    by_size = {}
    for i, axis in places:
        by_size.setdefault(inputs[i].shape[axis], []).append((i, axis))
    for chosen in [*by_size.values(), *([place] for place in places)]:
        old = inputs[chosen[0][0]].shape[chosen[0][1]]
        for size in (0, 1, old - 1, old + 1, 2 * old):
            changed = list(inputs)
            for i, axis in chosen:
                changed[i] = changed[i].take(np.arange(size), axis, mode="wrap")
            yield changed
