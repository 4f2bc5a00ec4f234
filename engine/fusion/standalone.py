"""Specialises a whole graph without an executor, to try a backend on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends.protocol import Backend
from ..errors import IRError
from ..ir import Graph, Value
from ..ir.types import TensorType
from ..passes.alias import AliasAnalysis
from .decompose import decomposed
from .samples import Sampler, Untraceable
from .tracer import Tracer


class _WholeGraphTracer(Tracer):
    def __init__(self, graph: Graph, sampler: Sampler) -> None:
        super().__init__(sampler, lambda _: True)
        self._aliases = AliasAnalysis(graph)

    def is_private(self, value: Value) -> bool:
        return not self._aliases.needs_own_memory(value)


def specialize(
    graph: Graph, examples: Sequence[Any], dynamic: bool = False, backend: Backend | None = None
) -> Graph:
    """The group that a pure graph becomes for inputs like `examples`: tensors, ints and floats.

    With a `backend`, the operators that it refuses are decomposed where they can be.
    """
    sampler = Sampler()
    tracer = _WholeGraphTracer(graph, sampler)
    builder = tracer.builder
    for value, example in zip(graph.inputs, examples, strict=True):
        if isinstance(example, np.ndarray):
            sizes = (None,) * example.ndim if dynamic else example.shape
            type_ = TensorType(example.dtype, sizes, typical_shape=example.shape)
            tracer.values[value] = builder.add_tensor_input(type_)
        else:
            tracer.values[value] = builder.add_scalar_input(example, varies=False)
    try:
        for node in graph.nodes:
            tracer.trace(node)
        group = builder.finish(tracer.operands(graph.return_node))
    except Untraceable as reason:
        raise IRError(f"cannot specialise {builder.origin!r}: {reason}") from None
    scalars = dict(zip(group.inputs, examples, strict=True))
    return decomposed(group, scalars, backend, sampler).graph if backend else group
