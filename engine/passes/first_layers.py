"""What the first layer that an input meets says of its dtype and shape."""

from collections import deque
from collections.abc import Sequence
from itertools import islice, permutations
from typing import Any

import numpy as np

from ..ir import Node, Value, constant_of
from ..ir.dtypes import INT64, DType, Tensor, is_floating
from ..ops.layouts import elementwise

Shape = tuple[int | None, ...]  # None where any size will do

_KEEP_SHAPE = {"aten::dropout", "aten::contiguous", "aten::clone", "prim::AsInPlace"}
_KEEP_SHAPE |= {"prim::unchecked_cast"}
_MOST_ORDERS = 720  # all, for six arguments


def fitting_first_layer(*values: Value) -> tuple[DType, Shape] | None:
    """For a batch, in the simplest rank that the layer takes."""
    pending, seen = deque(values), set(values)
    while pending:
        for user, offset in pending.popleft().uses:
            if user.maybe_operator and (found := _input_of(user, offset)):
                return found
            if (alike := _result_alike(user, offset)) and alike not in seen:
                seen.add(alike)
                pending.append(alike)
    return None


def in_fitting_order(given: list[Any], arguments: Sequence[Value]) -> list[Any]:
    """As it is, unless a layer would refuse that, and all would take it in another order."""
    wanted = [
        (place, found)
        for place, argument in enumerate(arguments[: len(given)])
        for user, offset in argument.uses
        if user.maybe_operator and (found := _input_of(user, offset))
    ]
    for order in islice(permutations(given), _MOST_ORDERS):
        if all(_fits(order[place], *layer) for place, layer in wanted):
            return list(order)
    return given


def _fits(x: Any, dtype: DType, shape: Shape) -> bool:
    """A layer also takes other ranks, and an embedding other integers."""
    if not isinstance(x, np.ndarray) or is_floating(x.dtype) != is_floating(dtype):
        return False
    pairs = zip(reversed(shape), reversed(x.shape), strict=False)
    return all(wanted in (None, size) for wanted, size in pairs)


def _result_alike(user: Node, offset: int) -> Value | None:
    """What has, or may have, the shape of that input."""
    if user.kind == "prim::Return":
        owner = user.owning_block and user.owning_block.owning_node
        return owner.output(offset) if owner and owner.kind == "prim::If" else None
    operator = user.maybe_operator
    is_pointwise = operator and (operator.pure_form or operator).layout is elementwise
    keeps_shape = offset == 0 and (is_pointwise or user.kind in _KEEP_SHAPE)
    return user.output(0) if keeps_shape and user.outputs else None


def _input_of(layer: Node, offset: int) -> tuple[DType, Shape] | None:
    name, weight = layer.kind.removeprefix("aten::"), _weight_of(layer)
    if weight is None or offset != (name == "embedding"):
        return None
    if name in ("convolution", "_convolution"):  # as a trace records them all
        name = f"conv{'_transpose' if layer.get('transposed') else ''}{weight.ndim - 2}d"
    match name, weight.shape:
        case "embedding", _:
            return INT64, (None, None)
        case "linear" | "lstm_cell" | "gru_cell", (_, features):
            return weight.dtype, (None, features)
        case "lstm" | "gru" | "rnn_tanh" | "rnn_relu", (_, features):
            return weight.dtype, (None, None, features)
        case "conv1d" | "conv2d" | "conv3d", (_, channels, *kernel):
            return weight.dtype, (
                None,
                channels * (layer.get("groups") or 1),
                *[None] * len(kernel),
            )
        case "conv_transpose1d" | "conv_transpose2d" | "conv_transpose3d", (channels, _, *kernel):
            return weight.dtype, (None, channels, *[None] * len(kernel))
        case "layer_norm", shape:
            return weight.dtype, (None, *shape)
    return None


def _weight_of(layer: Node) -> Tensor | None:
    for name in filter(layer.has_named_input, ("weight", "w_ih", "params")):
        held = constant_of(layer.named_input(name))
        first = held[0] if isinstance(held, list) and held else held
        return first if isinstance(first, np.ndarray) else None
    return None
