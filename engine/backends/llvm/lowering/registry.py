"""The tables of rules, and the checks on arguments that many rules share.

A rule takes the builder and then the node's inputs: a tensor is a `View`, an int is a `Size`, and
a constant is itself. It raises `NotLowerableError` for a form that it does not take.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from ....ir import Node
from ....ir.dtypes import DType
from ....ir.types import BOOL, FLOAT, INT, NUMBER
from ..program.builder import Builder
from ..program.errors import MismatchError, NotLowerableError
from ..program.statements import Formula
from ..program.views import View

F = TypeVar("F", bound=Callable[..., Any])


class _Rule(NamedTuple):
    function: Callable[..., Any]
    by_name: bool


_tensor_rules: dict[str, _Rule] = {}
_scalar_rules: dict[str, _Rule] = {}
_signature_of = cache(inspect.signature)


def lowers(*kinds: str, by_name: bool = False, scalar: bool = False) -> Callable[[F], F]:
    """Register a rule for nodes that give tensors or, with `scalar`, a number.

    With `by_name`, inputs after the first come as keywords, which tells overloads apart.
    """

    def register(function: F) -> F:
        table = _scalar_rules if scalar else _tensor_rules
        table.update(dict.fromkeys(kinds, _Rule(function, by_name)))
        return function

    return register


def pointwise(*kinds: str, dtypes: str = "f") -> Callable[[F], F]:
    """Register a formula on vectors of the result's dtype, whose NumPy kind is among `dtypes`."""

    def register(formula: F) -> F:
        lowers(*kinds)(lambda builder, *arguments: _apply(builder, formula, dtypes, arguments))
        return formula

    return register


def _apply(builder: Builder, formula: Formula, dtypes: str, arguments: Sequence[Any]) -> View:
    require_kind(builder.dtype, dtypes)
    _check_binds(formula, arguments, {})
    return builder.apply(formula, *arguments)


def has_rule(kind: str) -> bool:
    return kind in _tensor_rules or kind in _scalar_rules or kind == "prim::Loop"


def apply_rule(builder: Builder, node: Node, arguments: list[Any]) -> Any:
    gives_numbers = any(value.type in (BOOL, INT, FLOAT, NUMBER) for value in node.outputs)
    is_scalar = gives_numbers and node.kind != "prim::ListUnpack"
    rule = (_scalar_rules if is_scalar else _tensor_rules).get(node.kind)
    if rule is None:
        raise NotLowerableError("it has no lowering")
    keywords = {}
    if rule.by_name:
        names = [argument.name for argument in node.schema.arguments]
        arguments, keywords = arguments[:1], dict(zip(names[1:], arguments[1:], strict=True))
    _check_binds(rule.function, [builder, *arguments], keywords)
    return rule.function(builder, *arguments, **keywords)


def _check_binds(function: Formula, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    try:
        _signature_of(function).bind(*arguments, **keywords)
    except TypeError:
        raise NotLowerableError("this overload has no lowering") from None


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise NotLowerableError(otherwise)


def require_kind(dtype: DType, kinds: str) -> None:
    require(dtype.kind in kinds, f"it has no lowering for {dtype}")


def axis_of(dim: Any, rank: int) -> int:
    require(isinstance(dim, int), "the dimension is not a constant")
    require(rank > 0, "a 0-d tensor has no dimensions")
    if not -rank <= dim < rank:
        raise MismatchError(f"the dimension {dim} is out of range")
    return int(dim) % rank


def axes_of(dims: Any, rank: int) -> list[int]:
    """One dimension, or a list in which none may repeat."""
    axes = [axis_of(dim, rank) for dim in (dims if isinstance(dims, list) else [dims])]
    if len(set(axes)) < len(axes):
        raise MismatchError("a dimension is named twice")
    return axes
