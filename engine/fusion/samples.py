"""Learns a node's result types by running its kernel on stand-in tensors.

So no operator needs a shape function, and the types cannot disagree with the kernels.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import JitError
from ..ir import Node
from ..ir.context import KernelContext
from ..ir.dtypes import DType


class Untraceable(Exception):
    """A node that cannot be specialised. The message says why."""


@dataclass(frozen=True)
class Sample:
    """Stands for a tensor whose contents do not matter."""

    dtype: DType
    shape: tuple[int, ...]
    shares_input: bool = False  # as a result: it viewed the kernel's first argument

    @property
    def ndim(self) -> int:
        return len(self.shape)


def evaluate(node: Node, arguments: list[Any]) -> list[Any]:
    try:
        return KernelContext().call(node.operator, node.kernel, arguments)
    except JitError as error:
        raise Untraceable(f"it fails on sample inputs: {error}") from None


class Sampler:
    """Repeated layers cost one run, since results are cached by operator and argument types."""

    def __init__(self) -> None:
        self._cache: dict[Hashable, list[Any]] = {}

    def results(self, node: Node, arguments: list[Any]) -> list[Any]:
        key = node.operator, _key(arguments), tuple(value.type for value in node.outputs)
        if key not in self._cache:
            try:
                self._cache[key] = _run(node, arguments, np.zeros)  # zero is a valid index
            except Untraceable:
                self._cache[key] = _run(node, arguments, np.ones)  # and one a valid divisor
        return self._cache[key]


def materialized(value: Any, fill: Any = np.zeros) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(materialized(item, fill) for item in value)
    return fill(value.shape, value.dtype) if isinstance(value, Sample) else value


def _run(node: Node, arguments: list[Any], fill: Any) -> list[Any]:
    concrete = materialized(arguments, fill)
    return [_described(result, concrete[:1]) for result in evaluate(node, concrete)]


def _described(result: Any, first: list[Any]) -> Any:
    if isinstance(result, list | tuple):
        return type(result)(_described(item, first) for item in result)
    if not isinstance(result, np.ndarray):
        return result
    if type(result) is not np.ndarray:
        raise Untraceable("its result is a quantized or nested tensor")
    tensors = [value for value in first if isinstance(value, np.ndarray)]
    shares = any(result is value or np.may_share_memory(result, value) for value in tensors)
    return Sample(result.dtype, result.shape, shares)


def _key(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    if isinstance(value, Sample):
        return value.dtype, value.shape
    if isinstance(value, np.ndarray):  # a constant, whose contents may decide the result's shape
        is_weight = value.dtype.kind == "f" and value.size > 1
        return (
            (value.dtype, value.shape) if is_weight else (value.dtype, value.shape, value.tobytes())
        )
    return type(value).__name__, value
