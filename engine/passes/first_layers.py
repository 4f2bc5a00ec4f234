"""What the first layer that an input meets says of its dtype and shape."""

from collections import deque

import numpy as np

from ..ir import Node, Value, constant_of
from ..ir.dtypes import INT64, DType, Tensor
from ..ops.layouts import elementwise

Shape = tuple[int | None, ...]  # None where any size will do

_KEEP_SHAPE = {"aten::dropout", "aten::contiguous", "aten::clone", "prim::AsInPlace"}
_KEEP_SHAPE |= {"prim::unchecked_cast"}


def fitting_first_layer(*values: Value) -> tuple[DType, Shape] | None:
    """For a batch, in the simplest rank that the layer takes."""
    pending, seen = deque(values), set(values)
    while pending:
        for user, offset in pending.popleft().uses:
            if user.maybe_operator and (found := _input_of(user, offset)):
                return found
            if offset == 0 and _keeps_shape(user) and user.output(0) not in seen:
                seen.add(user.output(0))
                pending.append(user.output(0))
    return None


def _keeps_shape(node: Node) -> bool:
    operator = node.maybe_operator
    is_pointwise = operator and (operator.pure_form or operator).layout is elementwise
    return bool(node.outputs and (is_pointwise or node.kind in _KEEP_SHAPE))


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
