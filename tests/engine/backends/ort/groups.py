"""Builds typed groups from Python functions, and compares the backend with the NumPy kernels."""

from dataclasses import dataclass

import numpy as np

from jitserve.engine.backends.ort import OrtBackend
from jitserve.engine.ir import Graph, Value
from jitserve.engine.ir.objects import type_of
from jitserve.engine.ir.types import TENSOR, OptionalType, TensorType
from jitserve.engine.ops.dispatch import aten as eager
from tests.oracle import assert_same

BACKEND = OrtBackend()
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-30, -1e-7, 1e-3, 0.5, -0.5, 1.5, 2.5, -1, 3]
SPECIAL += [-5, 7, -11, -19, 21, -45, -70, 88, 95, -120, 1e6, -1e6, 3e38, -3e38]
LARGE = [0, 1, -1, 7, -11, 2**31 + 5, 2**32 - 1, -(2**31) - 9, 2**53 + 1, 2**62, -(2**63)]


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ints(*shape, low=0, high=5):
    return np.random.default_rng(shape).integers(low, high, shape)


def with_value(array, value, at=-1):
    changed = array.copy()
    changed.flat[at] = value
    return changed


@dataclass
class Traced:
    value: Value
    held: object


class Tracer:
    """An `aten` that runs the kernels, and records each call as a node with the types it saw."""

    def __init__(self, dynamic):
        self.graph, self.dynamic = Graph(), dynamic

    def typed(self, value, held):
        if isinstance(held, np.ndarray):
            sizes = (None,) * held.ndim if self.dynamic else held.shape
            value.type = TensorType(held.dtype, sizes, typical_shape=held.shape)
        else:
            value.type = type_of(held)
        return Traced(value, held)

    def value_of(self, item):
        if isinstance(item, Traced):
            return item.value
        if isinstance(item, list) and any(isinstance(x, Traced | np.ndarray) for x in item):
            types = {type_of(held_by(x)) for x in item}
            values = [self.value_of(x) for x in item]
            values = [v if isinstance(v, Value) else self.graph.insert_constant(v) for v in values]
            element = types.pop() if len(types) == 1 else OptionalType(TENSOR)
            return self.graph.insert_list(values, element)
        return item

    def __getattr__(self, name):
        def record(*args, **kwargs):
            result = getattr(eager, name)(*map(held_by, args), **kwargs)
            node = self.graph.insert(f"aten::{name}", *map(self.value_of, args), **kwargs)
            if isinstance(result, list):
                node = self.graph.insert_typed(
                    "prim::ListUnpack", node.outputs, [TENSOR] * len(result)
                )
            if isinstance(result, list | tuple):
                return list(map(self.typed, node.outputs, result))
            return self.typed(node.output(), result)

        return record


def held_by(item):
    if isinstance(item, list):
        return [held_by(x) for x in item]
    return item.held if isinstance(item, Traced) else item


def listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def group_of(function, inputs, dynamic=False):
    """`function(aten, *inputs)` as a group. Arrays that it closes over become constants."""
    tracer = Tracer(dynamic)
    traced = [tracer.typed(tracer.graph.add_input(), held) for held in inputs]
    with np.errstate(all="ignore"):
        for result in listed(function(tracer, *traced)):
            tracer.graph.register_output(result.value)
    return tracer.graph


def refusals(group):
    return [reason for node in group.nodes if (reason := BACKEND.refusal(node))]


def compiled(function, inputs, dynamic=False, backend=BACKEND):
    group = group_of(function, inputs, dynamic)
    assert not refusals(group), refusals(group)
    return backend.compile(group)


def expected(function, inputs):
    with np.errstate(all="ignore"):
        return listed(function(eager, *inputs))


def assert_answers(run, function, inputs):
    results = run(*inputs)
    assert results is not None, "the group declined"
    assert_same(results, expected(function, inputs))
    for result in results:
        if isinstance(result, np.ndarray):
            assert result.flags.c_contiguous and result.flags.owndata


def assert_answers_or_declines(run, function, inputs):
    """Where the kernels raise, the group must decline."""
    if run(*inputs) is not None:
        assert_answers(run, function, inputs)


def assert_lowers(function, *inputs):
    """Right in a static and a dynamic group, and never wrong on special values or other sizes."""
    for dynamic in (False, True):
        run = compiled(function, inputs, dynamic)
        assert_answers(run, function, inputs)
        for changed in _with_special_values(inputs):
            assert_answers_or_declines(run, function, changed)
    for changed in _with_other_sizes(inputs):
        assert_answers_or_declines(run, function, changed)


def _tensor_positions(inputs):
    return [i for i, x in enumerate(inputs) if isinstance(x, np.ndarray)]


def _with_special_values(inputs):
    for position in _tensor_positions(inputs):
        x = inputs[position]
        values = {"float32": [np.nan, np.inf, -np.inf], "int64": [-1, 2**32 - 1, -(2**63)]}
        for value in values.get(x.dtype.name, []):
            for at in (0, x.size // 2, -1):
                yield [*inputs[:position], with_value(x, value, at), *inputs[position + 1 :]]


def _with_other_sizes(inputs):
    """Each size changed wherever it occurs, and each axis changed on its own."""
    positions = _tensor_positions(inputs)
    places = [(i, axis) for i in positions for axis in range(inputs[i].ndim)]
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
