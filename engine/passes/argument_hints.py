"""What a graph reveals about the tensors that it expects, found by asking its kernels."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from ..errors import JitError
from ..ir import Node, Value, constant_of, is_constant, types
from ..ir.context import KernelContext
from ..ir.dtypes import BY_DTYPE, FLOAT32, INT64, DType, is_floating
from ..ir.objects import CPU
from ..ir.schema import Argument
from ..ops.numeric.generator import Generator

_RANKS = (2, 1, 3, 4, 5)
_SIDE = 2  # of every stand-in tensor, along every axis
_LARGEST_AXIS = 8  # a larger int is a size, and shrinks with the tensors
_STAND_INS: dict[types.Type, Any] = {
    types.INT: 1,
    types.NUMBER: 1,
    types.FLOAT: 1.0,
    types.BOOL: False,
    types.STR: "",
    types.DEVICE: CPU,
}

_Outcome = list[Any] | JitError


def wants_floats(*values: Value) -> bool:
    """Whether integers in these would reach, unconverted, an operator that refuses them.

    It takes a simplified graph, whose calls are inlined and whose weights are constants.
    """
    pending = [value for value in values if holds_tensors(value.type)]
    reached = set(pending)
    while pending:
        for user, offset in pending.pop().uses:
            computes = _takes_tensor(user, offset)
            following = _Trial(user, reached).run() if computes else _moved(user, offset)
            if following is None:
                return True
            fresh = {value for value in following if holds_tensors(value.type)} - reached
            reached |= fresh
            pending += fresh
    return False


def holds_tensors(type_: types.Type) -> bool:
    return isinstance(type_, types.TensorType) or any(map(holds_tensors, type_.contained))


def _takes_tensor(user: Node, offset: int) -> bool:
    """As opposed to any value, as the operators on lists and dicts do."""
    formals = user.maybe_schema.arguments[offset : offset + 1] if user.maybe_schema else ()
    return any(holds_tensors(formal.type) for formal in formals)


def _moved(user: Node, offset: int) -> Iterator[Value]:
    """Where a node that only moves values around puts its input."""
    if user.kind == "prim::fork":
        yield user.g("Subgraph").inputs[offset]
    elif user.kind == "prim::Loop":
        yield from (user.blocks[0].inputs[offset - 1], user.output(offset - 2))
    elif user.kind == "prim::Return":
        owner = user.owning_block.owning_node if user.owning_block else None
        if owner and owner.kind == "prim::If":
            yield owner.output(offset)
        elif owner:
            yield from (owner.blocks[0].inputs[offset], owner.output(offset - 1))
    elif user.kind != "prim::CallMethod":
        yield from user.outputs
        yield from user.written_inputs


class _Trial:
    """Runs one node on tiny tensors, with integers and then with floats where they arrive."""

    def __init__(self, node: Node, reached: set[Value]) -> None:
        self._node, self._reached = node, reached
        lists = (value.node for value in node.inputs if value.node.kind == "prim::ListConstruct")
        constants = (constant_of(value) for each in (node, *lists) for value in each.inputs)
        weights = (held.dtype for held in constants if isinstance(held, np.ndarray) and held.ndim)
        self._float = next(filter(is_floating, weights), FLOAT32)

    def run(self) -> list[Value] | None:
        """The results whose dtype follows the input's, or None if the node refuses integers."""
        node = self._node
        if node.operator.effects.opaque or not node.outputs:
            return []
        is_refused = False
        for rank, others in product(_RANKS, (self._float, INT64)):
            whole, real = (self._call(dtype, others, rank) for dtype in (INT64, self._float))
            if not isinstance(whole, JitError):
                return [] if isinstance(real, JitError) else self._followers(whole, real)
            if not isinstance(real, JitError) or (
                _blames(whole, INT64) and not _blames(real, self._float)
            ):
                is_refused = True
        if is_refused:
            return None
        # No call was valid, as when sizes must agree. Most operators keep their first dtype.
        takes_floats = isinstance(real, JitError) and not _blames(real, self._float)
        return list(node.outputs) if takes_floats and node.input(0) in self._reached else []

    def _followers(self, whole: list[Any], real: list[Any]) -> list[Value]:
        outcomes = zip(self._node.outputs, whole, real, strict=False)
        return [value for value, a, b in outcomes if INT64 in _dtypes(a) - _dtypes(b)]

    def _call(self, dtype: DType, others: DType, rank: int) -> _Outcome:
        def stand_in(value: Value, formal: Argument | None) -> Any:
            name = formal.name if formal else ""
            if is_constant(value):
                return constant_of(value) if "dtype" in name else _shrunk(constant_of(value))
            if value.node.kind == "prim::ListConstruct":
                return [stand_in(item, None) for item in value.node.inputs]
            is_weight = name == "weight" or value.node.kind == "prim::GetAttr"
            unreached = self._float if is_weight else others
            return _made_up(value.type, dtype if value in self._reached else unreached, rank)

        node, context = self._node, KernelContext()
        context.generator = Generator(0)  # the process's own must not move
        formals = [*node.operator.schema.arguments, *[None] * len(node.inputs)]
        try:
            return context.call(node.operator, node.kernel, [*map(stand_in, node.inputs, formals)])
        except JitError as error:
            return error


def _blames(error: JitError, dtype: DType) -> bool:
    return dtype.name in str(error) or BY_DTYPE[dtype].name in str(error)


def _dtypes(result: Any) -> set[DType]:
    if isinstance(result, list | tuple | dict):
        return set().union(*map(_dtypes, result.values() if isinstance(result, dict) else result))
    return {result.dtype} if isinstance(result, np.ndarray) else set()


def _shrunk(held: Any) -> Any:
    if type(held) is np.ndarray:
        return np.ones((_SIDE,) * min(held.ndim, max(_RANKS)), held.dtype)
    if isinstance(held, list):
        return [_shrunk(item) for item in held[:_LARGEST_AXIS]]
    return _SIDE if type(held) is int and abs(held) > _LARGEST_AXIS else held


def _made_up(type_: types.Type, dtype: DType, rank: int) -> Any:
    match type_:
        case types.TensorType():
            return np.ones((_SIDE,) * rank, dtype)
        case types.ListType(types.INT):
            return [_SIDE] * rank
        case types.ListType(element):
            return [_made_up(element, dtype, rank) for _ in range(_SIDE)]
        case types.OptionalType(element) if holds_tensors(element):
            return _made_up(element, dtype, rank)
    return _STAND_INS.get(type_)
