"""Lowers one call of an operator: by its rule, by its decomposition, or by running it now."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from ...errors import JitError
from ...ir.context import KernelContext
from ...ir.operators import Kernel, Operator
from ...ir.refusal import Refusal, require
from ...ir.sizes import Polynomial, resolved
from ...ir.types import NUMBER, members_of
from ...ops.quantized.tensor import QuantizedTensor, integers_of
from ..sources import constant
from ..term import Term
from ..weights import evaluated, is_weight
from .decompositions import decompose
from .nested import lower_nested
from .operands import Nested, Number, Quantized
from .registry import quantized_rule_for, rule_for, touches_tensors

_TAKE_EMPTY_TENSORS = {"aten::cat", "aten::concat", "aten::size", "aten::numel", "aten::len"}
_TAKE_EMPTY_TENSORS |= {"aten::dim", "prim::dtype", "prim::device"}
_NO_RULE = "it has no lowering"


class Origin(NamedTuple):
    """The call that made a tensor which may share memory with the call's first argument."""

    operator: Operator
    arguments: Sequence[Any]
    place: int | None  # in a list of results


class Lowering:
    """Terms have no memory, so this keeps what a model could tell of it.

    Each tensor of the model is a `Term` object of its own, and `origins` says which are views.
    """

    def __init__(self) -> None:
        self.origins: dict[Term, Origin] = {}

    def call(
        self, operator: Operator, arguments: Sequence[Any], kernel: Kernel | None = None
    ) -> Any:
        """The sole result, or a tuple of them. `kernel` is for an operator that takes its node."""
        arguments = mapped(_resolved, list(arguments))
        given = list(leaves(arguments))
        if any(isinstance(x, Quantized) for x in given):
            if (rule := quantized_rule_for(operator)) is None:
                raise Refusal("it has no lowering for quantized tensors")
            _check_arguments(operator, arguments, given)
            return rule.apply(operator, arguments)
        if given and isinstance(given[0], Nested):
            return lower_nested(operator, arguments, self.call)
        is_known = all(map(_is_known, given))
        if is_known and not touches_tensors(operator):
            return self._run_now(operator, arguments, kernel)
        try:
            _check_arguments(operator, arguments, given)
            return self._lower(operator, arguments)
        except Refusal:
            if not is_known:
                raise
            return self._run_now(operator, arguments, kernel)

    def contents(self, held: Any) -> Any:
        """What a tensor holds by now, which for a subclass may not be what it was made with."""
        return held

    def views_behind(self, term: Term) -> list[Term]:
        """The term, what it views, what that views, and so on."""
        chain = [term]
        while chain[-1] in self.origins:
            chain.append(self.origins[chain[-1]].arguments[0])
        return chain

    def _lower(self, operator: Operator, arguments: list[Any]) -> Any:
        if (rule := rule_for(operator)) is not None:
            result = rule.apply(operator, arguments)
            if rule.may_return_argument and result is arguments[0]:
                return result
            if operator.schema.name == "aten::to" and result.dtype != arguments[0].dtype:
                return copy(result)
            return self._as_new(result, operator, arguments)
        require(operator.decomposition, _NO_RULE)
        result = decompose(operator, arguments, self.call)
        return result if operator.aliased_inputs else mapped(_copied, result)

    def _run_now(self, operator: Operator, arguments: list[Any], kernel: Kernel | None) -> Any:
        require(kernel or not operator.takes_node, _NO_RULE)
        values = mapped(lambda x: evaluated(x) if isinstance(x, Term) else x, arguments)
        try:
            results = KernelContext().call(operator, kernel or operator.kernel, values)
        except JitError as error:
            raise Refusal(f"it fails on its constant arguments: {error}") from None
        result = lifted(results[0] if len(results) == 1 else tuple(results))
        return self._as_new(result, operator, arguments)

    def _as_new(self, result: Any, operator: Operator, arguments: list[Any]) -> Any:
        result = mapped(_copied, result)
        source = arguments[0] if 0 in operator.aliased_inputs else None
        if isinstance(source, Term) and not any(isinstance(x, Term) for x in arguments[1:]):
            pieces = enumerate(result) if isinstance(result, list) else [(None, result)]
            for place, piece in pieces:
                if isinstance(piece, Term) and piece.dtype.itemsize == source.dtype.itemsize:
                    self.origins[piece] = Origin(operator, arguments, place)
        return result


def lifted(held: Any) -> Any:
    """A run-time value as rules take it."""
    return mapped(_lifted_leaf, held)


def _lifted_leaf(held: Any) -> Any:
    if isinstance(held, QuantizedTensor) and held.quantizer.axis is None:
        return Quantized(constant(integers_of(held)), held.quantizer)
    return constant(held) if isinstance(held, np.ndarray) else held


def mapped(change: Callable[[Any], Any], held: Any) -> Any:
    """Changes every item of nested lists, tuples and dicts."""
    if type(held) is dict:
        return {key: mapped(change, item) for key, item in held.items()}
    if type(held) in (list, tuple):
        return type(held)(mapped(change, item) for item in held)
    return change(held)


def leaves(held: Any) -> Iterator[Any]:
    if type(held) in (list, tuple, dict):
        for item in held.values() if type(held) is dict else held:
            yield from leaves(item)
    else:
        yield held


def _copied(held: Any) -> Any:
    return copy(held) if isinstance(held, Term) else held


def _resolved(held: Any) -> Any:
    return resolved(held) if isinstance(held, Polynomial) else held


def _is_known(held: Any) -> bool:
    return is_weight(held) if isinstance(held, Term) else not isinstance(held, Polynomial | Number)


def _check_arguments(operator: Operator, arguments: list[Any], given: list[Any]) -> None:
    if operator.schema.name not in _TAKE_EMPTY_TENSORS:
        require(not any(isinstance(x, Term) and 0 in x.shape for x in given), "a tensor is empty")
    if touches_tensors(operator) and any(isinstance(x, Number) for x in given):
        for formal, actual in zip(operator.schema.arguments, arguments, strict=True):
            is_operand = NUMBER in members_of(formal.type) or formal.name in ("t", "data", "scale")
            is_unknown = any(isinstance(x, Number) for x in leaves(actual))
            require(is_operand or not is_unknown, f"its {formal.name} is known only at run time")
