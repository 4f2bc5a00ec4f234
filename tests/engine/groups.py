"""Compiles small programs as groups, whatever that gains, and compares them with the kernels."""

import textwrap
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from jitserve.engine import (
    ExecutorExecutionMode,
    GraphExecutor,
    JitError,
    compile_source,
    set_fusion_strategy,
)
from jitserve.engine.backends import backend_for
from jitserve.engine.ir import Graph, Value
from jitserve.engine.ir.objects import type_of
from jitserve.engine.ir.types import TENSOR, OptionalType, TensorType, unshaped
from jitserve.engine.ops.dispatch import aten as kernels
from jitserve.engine.prims.rewrites import improved
from jitserve.engine.runtime.executor import Toolchain
from tests.tolerances import assert_same

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1e-30, -1e-7, 1e-3, 0.5, -0.5, 1, 1.5, 2.5]
SPECIAL += [-1, 3, -5, 7, -11, -19, 21, -45, -70, 88, 95, -120, 1e6, -1e6, 1e30, -1e30]
LARGE = [0, 1, -1, 7, -11, 2**31 + 5, 2**32 - 1, -(2**31) - 9, 2**53 + 1, 2**62, -(2**63)]
_ANNOTATIONS = {np.ndarray: "Tensor", int: "int", float: "float", bool: "bool"}


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def weights(*shape, seed=0):
    return floats(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def ints(*shape, low=0, high=5):
    return np.random.default_rng(shape).integers(low, high, shape)


def with_value(array, value, at=-1):
    changed = array.copy()
    changed.flat[at] = value
    return changed


class Eager:
    """A backend whose groups cost nothing, so that all are compiled. It keeps what it made."""

    def __init__(self, backend=None):
        self.backend = backend or backend_for()
        self.computations, self.lowered, self.compiled = [], [], []

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def lower(self, computation):
        self.computations.append(improved(computation))
        self.lowered.append(lowered := self.backend.lower(computation))
        return SimpleNamespace(seconds=-1.0, compile=lambda: self.compile(lowered))

    def compile(self, lowered):
        self.compiled.append(lowered.compile())
        return self.compiled[-1]


class Fused:
    """An executor that has profiled `examples`, and may specialise `depth` times in all."""

    def __init__(self, graph, examples, dynamic=False, depth=1, backend=None):
        self.backend = Eager(backend)
        before = set_fusion_strategy([("DYNAMIC" if dynamic else "STATIC", depth)])
        self.executor = GraphExecutor(graph, toolchain=Toolchain(self.backend))
        set_fusion_strategy(before)
        self._unfused = GraphExecutor(graph, mode=ExecutorExecutionMode.SIMPLE)
        self.run(*examples)
        self.executor.get_plan_for([])

    @property
    def groups(self):
        return self.executor.report().fusion_groups

    @property
    def refusals(self):
        return [
            f"{unfused.operator}: {unfused.reason}" for unfused in self.executor.report().unfused
        ]

    def run(self, *inputs):
        self.executor.run(stack := list(inputs))
        return stack

    def expected(self, *inputs):
        self._unfused.run(stack := list(inputs))
        return stack

    def __call__(self, *inputs):
        """The results, or None if they are not a group's."""
        before = sum(group.runs for group in self.groups)
        results = self.run(*inputs)
        return results if sum(group.runs for group in self.groups) > before else None

    def assert_agrees(self, *inputs):
        """Whoever answers, it is the kernels' answer or their error. Says if a group did."""
        try:
            expected = self.expected(*inputs)
        except JitError:
            with pytest.raises(JitError):
                self.run(*inputs)
            return None
        results = self(*inputs)
        assert_same(results or self.run(*inputs), expected)
        return results is not None

    def assert_answers(self, *inputs):
        """A group gives the kernels' answer, by the second call at the latest."""
        if self.assert_agrees(*inputs) is False:
            assert self.assert_agrees(*inputs), [g.last_decline for g in self.groups]
        assert not self.refusals


class Program:
    def __init__(self, graph, examples):
        self.graph, self.examples = graph, list(examples)
        for place, value in enumerate(graph.outputs):
            if isinstance(value.type, TensorType):  # or else a view would need no group
                copy = graph.insert("aten::clone", value).output()
                graph.return_node.replace_input(place, copy)

    def refusals(self, dynamic=False):
        return Fused(self.graph, self.examples, dynamic).refusals

    def compile(self, dynamic=False, depth=1, backend=None):
        """As one group."""
        fused = Fused(self.graph, self.examples, dynamic, depth, backend)
        assert not fused.refusals, fused.refusals
        assert len(fused.groups) == 1
        return fused

    def check(self, *other_shapes):
        """In a static group or, given the shapes of other calls, in dynamic ones."""
        fused = self.compile(dynamic=bool(other_shapes), depth=1 + len(other_shapes))
        fused.assert_answers(*self.examples)
        for shapes in other_shapes:
            fused.assert_answers(*map(_resized, self.examples, shapes))
        return fused


def _resized(example, shape):
    return np.resize(example, shape) if isinstance(example, np.ndarray) else shape


class Script(Program):
    """A function's body, or one expression. Its inputs go by name; so do `constants`."""

    def __init__(self, body, constants=None, **examples):
        named = {**examples, **(constants := constants or {})}
        parameters = ", ".join(f"{name}: {_ANNOTATIONS[type(x)]}" for name, x in named.items())
        body = textwrap.dedent(body if "return" in body else f"return {body}")
        module = compile_source(f"def f({parameters}):\n{textwrap.indent(body, '    ')}")
        graph = module.get_method("f").graph.copy()
        super().__init__(_as_function(graph, list(constants.values())), examples.values())


def _as_function(graph, constants):
    """Binds the last inputs, drops `self` and spreads a tuple of results."""
    for held in reversed(constants):
        with graph.inserting_at(graph.nodes[0] if graph.nodes else graph.block):
            graph.inputs[-1].replace_all_uses_with(graph.insert_constant(held))
        graph.block.erase_input(len(graph.inputs) - 1)
    graph.block.erase_input(0)
    if (last := graph.outputs[0].node).kind == "prim::TupleConstruct":
        graph.block.erase_output(0)
        for item in last.inputs:
            graph.register_output(item)
    return graph


class Calls(Program):
    """What `function(aten, *examples)` calls. Arrays that it closes over become constants."""

    def __init__(self, function, *examples):
        aten = _Recorder()
        inputs = [_Recorded(aten.graph.add_input("", unshaped(type_of(x))), x) for x in examples]
        with np.errstate(all="ignore"):
            results = function(aten, *inputs)
        for result in results if isinstance(results, list | tuple) else [results]:
            aten.graph.register_output(result.value)
        super().__init__(aten.graph, examples)


@dataclass
class _Recorded:
    value: Value
    held: object


class _Recorder:
    """An `aten` that runs the kernels, and adds a node for each call."""

    def __init__(self):
        self.graph = Graph()

    def value_of(self, item):
        if isinstance(item, _Recorded):
            return item.value
        if isinstance(item, list) and any(isinstance(x, _Recorded | np.ndarray) for x in item):
            types = {unshaped(type_of(_held_by(x))) for x in item}
            values = [self.value_of(x) for x in item]
            values = [v if isinstance(v, Value) else self.graph.insert_constant(v) for v in values]
            element = types.pop() if len(types) == 1 else OptionalType(TENSOR)
            return self.graph.insert_list(values, element)
        return item

    def __getattr__(self, name):
        def record(*args, **kwargs):
            result = getattr(kernels, name)(*map(_held_by, args), **kwargs)
            node = self.graph.insert(f"aten::{name}", *map(self.value_of, args), **kwargs)
            if isinstance(result, list):
                types = [TENSOR] * len(result)
                node = self.graph.insert_typed("prim::ListUnpack", node.outputs, types)
            if isinstance(result, list | tuple):
                return list(map(_Recorded, node.outputs, result))
            return _Recorded(node.output(), result)

        return record


def _held_by(item):
    if isinstance(item, list):
        return [_held_by(x) for x in item]
    return item.held if isinstance(item, _Recorded) else item
