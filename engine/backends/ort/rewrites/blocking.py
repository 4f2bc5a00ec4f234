"""Runs 2-D convolutions, and what lies between them, on channels in blocks of one vector.

ONNX Runtime's fastest kernels take [N, C, H, W] stored as [N, C / b, H, W, b]. Each rule returns
its blocked result behind a reordering, which the next rule looks through, so a network is
reordered only where it meets an operator that has no rule.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ....ir.dtypes import FLOAT32, INT64, Tensor
from ..builder import POINTWISE, OnnxBuilder, Operand
from ..frame import Frame
from ..model import build_session
from ..native import NativeError
from ..sizes import assume_same_shape, product
from ..tensors import reshape, resized, take, with_rank
from .driver import Uses, altered

_DOMAIN = "com.microsoft.nchwc:"
BLOCKED_CONV, _BLOCK, _UNBLOCK = (_DOMAIN + op for op in ("Conv", "ReorderInput", "ReorderOutput"))
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_LEAST_BLOCK = 4  # `ReorderInput` pads any multiple of this


@cache
def block_size() -> int:
    """How many channels make a block on this CPU, or 0 if it has no blocked kernels."""
    onnx = OnnxBuilder()
    image = onnx.constant(np.zeros((1, _LEAST_BLOCK, 1, 1), FLOAT32))
    padded = onnx.emit(_BLOCK, image, shape=(1, onnx.sizes.add_input(), 1, 1))
    try:
        session = build_session([onnx.emit("Size", padded, shape=(), dtype=INT64)])
    except NativeError:
        return 0
    results = Frame(session, int).run([])
    return int(results[0]) if results else 0


def block_channels(x: Operand, uses: Uses) -> Operand | None:
    if x.op == "Conv":
        return _convolution(x) if x.rank == 4 and block_size() else None
    if x.op in _RULES and any(map(_is_blocked, x.inputs)):
        return _RULES[x.op](x)
    return None


def is_per_channel(factor: Operand, x: Operand) -> bool:
    """Whether `factor` broadcasts as one value for each channel of `x`."""
    shape = (1,) * (x.rank - factor.rank) + factor.shape
    return shape == resized((1,) * x.rank, 1, x.shape[1])


def _is_blocked(x: Operand | None) -> bool:
    """Whether `x` is at hand in whole blocks."""
    if x is None or x.op != _UNBLOCK:
        return False
    return x.source.shape == x.shape and not x.attributes["channels_last"]


def _is_blocked_like(x: Operand, like: Operand) -> bool:
    return _is_blocked(x) and assume_same_shape(x.shape, like.shape)


def _rounded_up(channels: int) -> int:
    return -(-channels // block_size()) * block_size()


def _blocked(x: Operand, channels: int) -> Operand:
    if _is_blocked(x):
        return x.source
    shape = resized(x.shape, 1, _rounded_up(channels))
    is_last = x.op == "Transpose" and x.attributes["perm"] == _CHANNELS_FIRST
    return x.builder.emit(
        _BLOCK, x.source if is_last else x, shape=shape, channels_last=int(is_last)
    )


def _unblocked(blocked: Operand, like: Operand) -> Operand:
    options: dict[str, Any] = {"channels": like.shape[1], "channels_last": 0}
    return like.builder.emit(_UNBLOCK, blocked, shape=like.shape, **options)


def _block_filters(weight: Tensor, outputs: int, inputs: int, input_block: int) -> Tensor:
    """[O, I, H, W], padded, and stored as [O / b, I / input_block, H, W, input_block, b]."""
    padded = np.zeros((outputs, inputs, *weight.shape[2:]), FLOAT32)
    padded[: weight.shape[0], : weight.shape[1]] = weight
    split = padded.reshape(
        outputs // block_size(), block_size(), inputs // input_block, input_block, -1
    )
    return split.transpose(0, 2, 4, 3, 1).reshape(padded.shape)


def _padded_bias(bias: Tensor, outputs: int) -> Tensor:
    return np.pad(bias, (0, outputs - len(bias)))


def _convolution(x: Operand) -> Operand | None:
    image, weight, bias = x.source, x.input(1), x.inputs[2]
    if not weight.is_constant or (bias and not bias.is_constant):
        return None
    outputs, inputs, *window = map(int, weight.shape)
    groups, block, padded = x.attributes["group"], block_size(), _rounded_up(outputs)
    if groups == 1 and inputs < block:  # this kernel reads an image that is not blocked
        input_block = 1
    elif groups == 1 and inputs % _LEAST_BLOCK == 0:
        image, inputs, input_block = _blocked(image, inputs), _rounded_up(inputs), block
    elif groups == outputs and inputs == 1 and outputs % _LEAST_BLOCK == 0:
        image, groups, input_block = _blocked(image, outputs), padded, 1
    elif inputs % block == 0 and outputs // groups % block == 0:
        image, input_block = _blocked(image, inputs * groups), block
    else:
        return None

    onnx, shape = x.builder, (padded, inputs, *window)
    weight = onnx.derive(_block_filters, weight, padded, inputs, input_block, shape=shape)
    bias = bias and onnx.derive(_padded_bias, bias, padded, shape=[padded])
    options: dict[str, Any] = x.attributes | {"group": groups, "shape": resized(x.shape, 1, padded)}
    return _unblocked(onnx.emit(BLOCKED_CONV, image, weight, bias, **options), x)


def _pointwise(x: Operand) -> Operand | None:
    inputs = [x.input(position) for position in range(len(x.inputs))]
    if all(product(y.shape) == 1 or _is_blocked_like(y, x) for y in inputs):
        return _unblocked(altered(x, [y.source if _is_blocked(y) else y for y in inputs]), x)
    if x.op in ("Mul", "Add"):
        for image, factor in (inputs, inputs[::-1]):
            if _is_blocked_like(image, x):
                return _per_channel(x, image.source, with_rank(factor, 4))
    return None


def _per_channel(x: Operand, image: Operand, factor: Operand) -> Operand | None:
    """A scale or shift of each channel, as in a lone batch norm or a squeeze-and-excite gate."""
    onnx, (batch, channels, height, width) = x.builder, x.shape
    if factor.shape[1:] != (channels, 1, 1):
        return None
    if factor.shape[0] == 1:  # a depthwise convolution is quicker than a broadcast
        ones = onnx.constant(np.ones((int(channels), 1, 1, 1), FLOAT32))
        weight = reshape(factor, ones.shape) if x.op == "Mul" else ones
        bias = reshape(factor, [channels]) if x.op == "Add" else None
        return _unblocked(
            onnx.emit(BLOCKED_CONV, image, weight, bias, shape=x.shape, group=channels), x
        )
    blocks = channels // block_size()
    image = reshape(image, (batch, blocks, product([height, width]), block_size()))
    factor = reshape(factor, (factor.shape[0], blocks, 1, block_size()))
    return _unblocked(reshape(altered(x, (image, factor), shape=image.shape), x.shape), x)


def _pool(x: Operand) -> Operand:
    return _unblocked(
        x.builder.emit(_DOMAIN + x.op, x.source.source, shape=x.shape, **x.attributes), x
    )


def _concat(x: Operand) -> Operand | None:
    if x.attributes["axis"] != 1 or not all(map(_is_blocked, x.inputs)):
        return None
    return _unblocked(altered(x, [part and part.source for part in x.inputs]), x)


def _slice(x: Operand) -> Operand | None:
    bounds = [x.input(position) for position in range(1, len(x.inputs))]
    if not all(bound.is_constant for bound in bounds):
        return None
    start, _, axis, *step = (bound.value().item() for bound in bounds)
    is_in_blocks = start % block_size() == 0 and x.shape[1] % block_size() == 0
    if axis != 1 or step not in ([], [1]) or not is_in_blocks:
        return None
    return _unblocked(altered(x, (x.source.source, *bounds)), x)


def _gather(x: Operand) -> Operand | None:
    """Of rows or columns, as an upsampling does."""
    axis, index = x.attributes["axis"], x.input(1)
    if axis < 2 or index.rank != 1 or not _is_blocked(x.source):
        return None
    batch, channels, *sizes = x.source.shape
    image = reshape(x.source.source, (batch, channels // block_size(), *sizes, block_size()))
    return _unblocked(reshape(take(image, axis, index), x.shape), x)


def _transpose(x: Operand) -> Operand | None:
    if x.attributes["perm"] != _CHANNELS_LAST:
        return None
    return altered(x.source, x.source.inputs, shape=x.shape, channels_last=1)


def _alarm(x: Operand) -> Operand | None:
    """A sum of all the elements is the same in any order."""
    return altered(x, [x.source.source]) if len(x.inputs) == 1 else None


_RULES: dict[str, Callable[[Operand], Operand | None]] = {
    **dict.fromkeys(POINTWISE, _pointwise),
    **dict.fromkeys(["MaxPool", "AveragePool", "GlobalAveragePool"], _pool),
    "Concat": _concat,
    "Slice": _slice,
    "Gather": _gather,
    "Transpose": _transpose,
    "ReduceL1": _alarm,
}
