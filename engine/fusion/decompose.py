"""Rewrites the operators that a backend refuses in terms of those that it takes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, partialmethod
from typing import Any

import numpy as np

from ..backends.protocol import Backend
from ..errors import JitError
from ..ir import Graph, Node, Value, constant_of, is_constant
from ..ir.objects import type_of
from ..ir.schema import substitute
from ..ir.types import BOOL, ListType, TensorType, Type, VarType, members_of, unshaped
from ..ops.dispatch import select_overload
from .builder import CONSTRUCTORS, Builder, leaves
from .samples import Sampler, Untraceable, materialized
from .tracer import Tracer


def decomposed(
    graph: Graph, examples: Mapping[Value, Any], backend: Backend, sampler: Sampler
) -> Builder:
    """The builder of a specialised graph's copy for `backend`. `examples` are of its scalars."""
    tracer = _DecomposingTracer(backend, sampler)
    for value in graph.inputs:
        if isinstance(value.type, TensorType):
            tracer.values[value] = tracer.builder.add_tensor_input(value.type)
        else:
            tracer.values[value] = tracer.builder.add_scalar_input(examples[value], varies=False)
    for node in graph.nodes:
        tracer.trace(node)
    tracer.builder.finish(tracer.operands(graph.return_node))
    return tracer.builder


class _DecomposingTracer(Tracer):
    def __init__(self, backend: Backend, sampler: Sampler) -> None:
        super().__init__(sampler, lambda _: True)
        self._backend = backend

    def call_operator(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        return self._call(node.kind, inputs, [unshaped(v.type) for v in node.outputs], False)

    def _call(
        self, kind: str, inputs: Sequence[Value], types: Sequence[Type], is_private: bool
    ) -> Sequence[Value]:
        builder = self.builder
        mark = builder.mark()
        outputs = self.operators.call(kind, inputs, types, is_private)
        node = next((node for node in builder.inserted_since(mark) if node.kind == kind), None)
        if node is None or node.operator.decomposition is None:
            return outputs
        is_folded = any(is_constant(value) or value in inputs for value in outputs)
        if is_folded or self._takes(node):
            return outputs
        mark = builder.mark()
        try:
            result = node.operator.decomposition(_Aten(self), *map(self._wrap, node.inputs))
            results = [result] if len(types) == 1 else result
            pieces = [self._unwrap(r, type_) for r, type_ in zip(results, types, strict=True)]
            if self._can_replace(outputs, pieces, mark):
                return pieces
        except (Untraceable, JitError):
            pass
        builder.roll_back(mark)
        return outputs

    def _takes(self, node: Node) -> bool:
        return self._backend.lowers(node.kind) and self._backend.refusal(node) is None

    def _can_replace(self, outputs: Sequence[Value], pieces: list[Value], mark: int) -> bool:
        """The backend takes every piece that is needed, and the results look the same."""
        old, new = ([leaf for v in values for leaf in leaves(v)] for values in (outputs, pieces))
        if [v.type for v in old] != [v.type for v in new] or any(map(is_constant, new)):
            return False
        needed = set(new)
        for node in reversed(self.builder.inserted_since(mark)):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                makes_tensor = any(isinstance(v.type, TensorType) for v in node.outputs)
                if makes_tensor and node.kind != "prim::ListUnpack" and not self._takes(node):
                    return False
        return True

    def invoke(self, kind: str, /, *args: Any, **kwargs: Any) -> Any:
        """One call that a decomposition makes."""
        examples = {name: self._example(value) for name, value in kwargs.items()}
        schema = select_overload(kind, tuple(map(self._example, args)), examples).schema
        filled = schema.fill(args, kwargs) or []
        inputs = [self._unwrap(v, a.type) for v, a in zip(filled, schema.arguments, strict=True)]
        bindings = schema.bind([value.type for value in inputs]) or {}
        types = [substitute(result.type, bindings) for result in schema.returns]
        results = [self._wrap(value) for value in self._call(kind, inputs, types, True)]
        return results[0] if len(results) == 1 else tuple(results)

    def _example(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._example(item) for item in given]
        if not isinstance(given, _StandIn):
            return given
        return materialized(self.builder.example(given.value), lambda _, dtype: np.empty(0, dtype))

    def _wrap(self, value: Value) -> Any:
        if value.node.kind in CONSTRUCTORS:
            return [self._wrap(item) for item in value.node.inputs]
        if isinstance(value.type, TensorType):
            return _Tensor(self, value, value.type)
        return constant_of(value) if is_constant(value) else _Number(self, value)

    def _unwrap(self, given: Any, formal: Type) -> Value:
        if isinstance(given, _StandIn):
            return given.value
        if not isinstance(given, list | tuple):
            return self.builder.constant(given)
        type_ = next((t for t in members_of(formal) if isinstance(t, ListType)), None)
        if type_ is None or isinstance(type_.element, VarType):
            type_ = ListType(type_of(self._example(given)).contained[0])
        return self.builder.make_list([self._unwrap(item, type_.element) for item in given], type_)


class _Aten:
    def __init__(self, tracer: _DecomposingTracer) -> None:
        self._tracer = tracer

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._tracer.invoke, f"aten::{name}")


class _StandIn:
    """What a decomposition gets for a value that is known only at run time."""

    def __init__(self, tracer: _DecomposingTracer, value: Value) -> None:
        self.tracer, self.value = tracer, value


class _Tensor(_StandIn):
    def __init__(self, tracer: _DecomposingTracer, value: Value, type_: TensorType) -> None:
        super().__init__(tracer, value)
        self.dtype, self.ndim = type_.dtype, type_.rank

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.tracer.invoke("aten::size", self))

    @property
    def size(self) -> Any:
        return self.tracer.invoke("aten::numel", self)


class _Number(_StandIn):
    """Arithmetic on it is recorded. A branch on it, or `int()`, is expected to repeat."""

    def _apply(self, name: str, other: Any) -> Any:
        return self.tracer.invoke(f"aten::{name}", self, other)

    def _apply_reversed(self, name: str, other: Any) -> Any:
        return self.tracer.invoke(f"aten::{name}", other, self)

    def _pinned(self) -> Any:
        return constant_of(self.tracer.builder.pin(self.value))

    def __bool__(self) -> bool:
        return bool(self._pinned() if self.value.type is BOOL else self._apply("ne", 0))

    def __index__(self) -> int:
        return int(self._pinned())

    def __float__(self) -> float:
        return float(self._pinned())

    def __neg__(self) -> Any:
        return self._apply_reversed("sub", 0)


for _name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "pow"):
    _kind = {"truediv": "div", "mod": "remainder"}.get(_name, _name)
    setattr(_Number, f"__{_name}__", partialmethod(_Number._apply, _kind))
    setattr(_Number, f"__r{_name}__", partialmethod(_Number._apply_reversed, _kind))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(_Number, f"__{_name}__", partialmethod(_Number._apply, _name))
