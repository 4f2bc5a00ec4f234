"""Moves the work that follows a convolution into it."""

from collections.abc import Iterator

import numpy as np

from ....ir.dtypes import Tensor
from ..builder import Operand
from ..tensors import reshape
from .blocking import BLOCKED_CONV, is_per_channel
from .driver import Uses, altered

_ACTIVATIONS = {"Relu": (), "LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


def _pairs(x: Operand, op: str, uses: Uses) -> Iterator[tuple[Operand, Operand]]:
    """Each input of a binary operator that is an `op` with no other use, with the other input."""
    left, right = x.input(0), x.input(1)
    for one, other in ((left, right), (right, left)):
        if one.op == op and uses[one] == 1 and one.shape == x.shape:
            yield one, other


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
            if is_plain and residual.shape == x.shape:
                return altered(conv, (*conv.inputs, residual))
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
