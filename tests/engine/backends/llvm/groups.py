"""Turns TorchScript source into groups, and compares the backend with the NumPy kernels."""

import inspect
import textwrap

import numpy as np

from jitserve.engine import ExecutorExecutionMode, GraphExecutor, JitError, compile_source
from jitserve.engine.backends.llvm import LlvmBackend
from jitserve.engine.fusion import specialize
from jitserve.engine.passes.pipeline import optimize
from tests.oracle import assert_same

BACKEND = LlvmBackend()
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1e-30, -1e-7, 1e-3, 0.5, -0.5, 1, 1.5, 2.5]
SPECIAL += [-1, 3, -5, 7, -11, -19, 21, -45, -70, 88, 95, -120, 1e6, -1e6, 1e30, -1e30]
LARGE = [0, 1, -1, 7, -11, 2**31 + 5, 2**32 - 1, -(2**31) - 9, 2**53 + 1, 2**62, -(2**63)]
_ANNOTATIONS = {np.ndarray: "Tensor", int: "int", float: "float"}


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def weights(*shape, seed=0):
    return floats(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


class Script:
    """A function's body, or one expression. Its inputs go by name; so do `constants`."""

    def __init__(self, body, constants=None, **examples):
        constants, self.examples = constants or {}, examples
        named = {**examples, **constants}
        parameters = ", ".join(f"{name}: {_ANNOTATIONS[type(x)]}" for name, x in named.items())
        body = textwrap.dedent(body if "return" in body else f"return {body}")
        module = compile_source(f"def f({parameters}):\n{textwrap.indent(body, '    ')}")
        self._graph = _as_group(module.get_method("f").graph.copy(), list(constants.values()))
        self._unfused = GraphExecutor(self._graph, mode=ExecutorExecutionMode.SIMPLE)

    def expected(self, *inputs):
        stack = list(inputs)
        self._unfused.run(stack)
        return stack

    def group(self, dynamic=False):
        graph = self._graph.copy()
        optimize(graph)
        return specialize(graph, list(self.examples.values()), dynamic, BACKEND)

    def refusals(self, dynamic=False):
        return [reason for node in self.group(dynamic).walk() if (reason := BACKEND.refusal(node))]

    def compile(self, dynamic=False):
        group = self.group(dynamic)
        for node in group.walk():
            assert node.kind == "prim::Constant" or BACKEND.lowers(node.kind), node
            assert BACKEND.refusal(node) is None, node
        return BACKEND.compile(group)

    def assert_answers(self, compiled, *inputs):
        """Where the kernels raise, the group must decline instead."""
        results = finish(compiled(*inputs))
        try:
            expected = self.expected(*inputs)
        except JitError:
            assert results is None
            return
        assert results is not None, "the group declined"
        assert_same(list(results), expected)
        for result in results:
            if isinstance(result, np.ndarray):
                assert result.flags.c_contiguous and result.flags.owndata

    def check(self, *other_shapes):
        """In a static group or, given the shapes of other calls, in a dynamic one."""
        compiled = self.compile(dynamic=bool(other_shapes))
        inputs = list(self.examples.values())
        self.assert_answers(compiled, *inputs)
        for shapes in other_shapes:
            self.assert_answers(compiled, *map(_resized, inputs, shapes))
        return compiled


def _as_group(graph, constants):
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


def _resized(example, shape):
    return np.resize(example, shape) if isinstance(example, np.ndarray) else shape


def finish(result):
    """What a compiled group returns, after all of its pauses."""
    if not inspect.isgenerator(result):
        return result
    try:
        while True:
            next(result)
    except StopIteration as stop:
        return stop.value
