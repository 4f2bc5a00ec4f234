"""Runs a group's nodes one by one. Each call only queues its kernels."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from ...ir import Block, Graph, Node, Value, constant_of, is_constant
from ...ir.liveness import last_uses
from .accelerator import Accelerator
from .arrays import tensor_of
from .checks import Checks
from .kernels import Kernel
from .operators import CONVOLUTIONS, aten_kinds, kernel_for
from .weights import DerivedWeight, Weight, recipe_of

T = TypeVar("T")
Steps = Generator[None, None, T]  # pauses after each iteration of a loop

_UNPACKING = ("prim::ListUnpack", "prim::Loop")
_TAKE_HOST_SCALARS = aten_kinds("add sub mul div")
_TAKE_FILTERS = CONVOLUTIONS | {"cuda::conv_relu"}


class _Step(NamedTuple):
    kernel: "Kernel | _Body"
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    has_sole_result: bool
    last_used: Sequence[Value]


class _Body(NamedTuple):
    inputs: Sequence[Value]
    steps: list[_Step]
    outputs: Sequence[Value]


class Program:
    def __init__(self, graph: Graph, accelerator: Accelerator) -> None:
        self.graph = graph
        self._accelerator = accelerator
        self._body = _body_of(graph.block, accelerator.device)
        self._constants: dict[Value, Any] | None = None
        self._weights: list[Weight] = []

    def load_constants(self) -> dict[Value, Any]:
        """Weights go to the device on the first call that finds room for them."""
        if self._constants is None:
            values = [node.output() for node in self.graph.walk() if _is_constant(node)]
            loaded = {value: self._load(value) for value in values if value.uses}
            self._weights = [held for held in loaded.values() if isinstance(held, Weight)]
            self._constants = {
                value: held.tensor if isinstance(held, Weight) else held
                for value, held in loaded.items()
            }
        return self._constants

    def run(self, inputs: Sequence[Any]) -> Steps[list[Any]]:
        """Returns the outputs, and after them `Checks.failed`."""
        values = dict(self.load_constants())
        checks = Checks({id(w.tensor): w.extremes for w in self._weights if w.extremes})
        outputs = yield from _run_body(self._body, inputs, values, checks)
        return [*outputs, checks.failed]

    def _load(self, value: Value) -> Any:
        recipe = recipe_of(value)
        if recipe is None:
            return constant_of(value)
        if _is_host_scalar(value):
            return tensor_of(recipe.make())
        is_filter = all(user.kind in _TAKE_FILTERS for user, _ in value.uses)
        return self._accelerator.weights.get(recipe, is_filter)


def run_to_end(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result


def _is_constant(node: Node) -> bool:
    return node.kind in ("prim::Constant", DerivedWeight.KIND)


def _is_host_scalar(value: Value) -> bool:
    """A trace holds numbers as 0-d tensors. Left on the host, they become kernel arguments."""
    is_scalar = is_constant(value) and constant_of(value).ndim == 0
    return is_scalar and all(
        user.kind in _TAKE_HOST_SCALARS and offset == 1 and user.input(0) is not value
        for user, offset in value.uses
    )


def _body_of(block: Block, device: torch.device) -> _Body:
    deaths, steps = last_uses(block), []
    for node in (node for node in block.nodes if not _is_constant(node)):
        kernel = _body_of(node.blocks[0], device) if node.blocks else kernel_for(node, device)
        has_sole_result = len(node.outputs) == 1 and node.kind not in _UNPACKING
        steps.append(_Step(kernel, node.inputs, node.outputs, has_sole_result, deaths[node]))
    return _Body(block.inputs, steps, block.outputs)


def _run_body(
    body: _Body, inputs: Sequence[Any], values: dict[Value, Any], checks: Checks
) -> Steps[list[Any]]:
    values.update(zip(body.inputs, inputs, strict=True))
    for step in body.steps:
        arguments = [values[value] for value in step.inputs]
        if isinstance(step.kernel, _Body):
            count, _, *result = arguments
            for index in range(count):
                _, *result = yield from _run_body(step.kernel, [index, *result], values, checks)
                yield
        else:
            result = step.kernel(checks, *arguments)
        values.update(zip(step.outputs, [result] if step.has_sole_result else result, strict=True))
        for value in step.last_used:
            del values[value]
    return [values[value] for value in body.outputs]
