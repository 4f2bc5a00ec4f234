"""Moves the work around a convolution into it."""

from collections.abc import Iterator

import numpy as np

from ....ir.dtypes import Tensor
from ..builder import Operand
from ..sizes import assume_same_shape
from ..tensors import reshape
from .blocking import BLOCKED_CONV, is_per_channel
from .driver import Uses, altered

_ACTIVATIONS = {"Relu": (), "LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


def _pairs(x: Operand, op: str, uses: Uses) -> Iterator[tuple[Operand, Operand]]:
    """Each input of a binary operator that is an `op` with no other use, with the other input."""
    left, right = x.input(0), x.input(1)
    for one, other in ((left, right), (right, left)):
        if one.op == op and uses[one] == 1 and assume_same_shape(one.shape, x.shape):
            yield one, other


def fold_padding(x: Operand, uses: Uses) -> Operand | None:
    """Let a convolution add its own zeros, as models ported from TensorFlow do not."""
    if x.op != "Conv" or x.source.op != "Pad" or "mode" in x.source.attributes:
        return None
    amounts, fill = x.source.input(1), x.source.input(2)
    if not (amounts.is_constant and fill.is_constant) or fill.value() != 0:
        return None
    ends = amounts.value().reshape(2, -1)
    if ends[:, :2].any():
        return None
    pads = (ends[:, 2:].ravel() + x.attributes["pads"]).tolist()
    return altered(x, (x.source.source, *x.inputs[1:]), pads=pads)


def fold_into_convolution(x: Operand, uses: Uses) -> Operand | None:
    """Fold a constant scale or shift for each channel, such as batch norm, into the weights."""
    if x.op not in ("Mul", "Add"):
        return None
    for conv, factor in _pairs(x, "Conv", uses):
        weight, bias = conv.input(1), conv.inputs[2]
        are_constant = all(part is None or part.is_constant for part in (weight, bias, factor))
        if are_constant and is_per_channel(factor, x) and np.isfinite(factor.value()).all():
            derive, factor = x.builder.derive, reshape(factor, x.shape[1:2])
            if x.op == "Add":
                bias = derive(np.add, bias, factor) if bias else factor
            else:
                weight = derive(_scale_filters, weight, factor)
                bias = bias and derive(np.multiply, bias, factor)
            return altered(conv, (conv.source, weight, bias))
    return None


def _scale_filters(weight: Tensor, scale: Tensor) -> Tensor:
    scaled: Tensor = weight * scale.reshape((-1,) + (1,) * (weight.ndim - 1))
    return scaled


def fuse_into_convolution(x: Operand, uses: Uses) -> Operand | None:
    """Have a blocked convolution add a residual, then apply an activation, as it stores."""
    if x.op == "Add":
        for conv, residual in _pairs(x, BLOCKED_CONV, uses):
            is_plain = len(conv.inputs) == 3 and "activation" not in conv.attributes
            if is_plain and assume_same_shape(residual.shape, x.shape):
                return altered(conv, (*conv.inputs, residual), shape=x.shape)
    elif x.op in _ACTIVATIONS or x.op == "Clip":
        conv = x.source
        if conv.op == BLOCKED_CONV and uses[conv] == 1 and "activation" not in conv.attributes:
            settings = _activation_settings(x)
            options = {"activation_params": settings} if settings else {}
            return altered(conv, conv.inputs, activation=x.op, **options)
    return None


def _activation_settings(x: Operand) -> list[float]:
    if x.op == "Clip":
        return [float(x.input(position).value()) for position in (1, 2)]
    return [x.attributes[name] for name in _ACTIVATIONS[x.op]]
