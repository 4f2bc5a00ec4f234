"""Convolutions. The engine's passes turn every other spelling into `aten::convolution`."""

from collections.abc import Sequence
from typing import Any

from ..builder import OnnxBuilder, Operand
from ..sizes import Size, compute, product, require, same
from ..table import lowers
from ..tensors import require_dtype, reshape, with_rank


def per_axis(option: int | Sequence[int], count: int) -> list[int]:
    """Torch lets one number stand for all the axes."""
    values = list(option) if isinstance(option, Sequence) else [option]
    require(all(isinstance(value, int) for value in values), "an option must be a constant")
    return values * count if len(values) == 1 else values


def window_count(size: Size, kernel: Size, stride: int, padding: int, dilation: int) -> Size:
    """Written so that branches which keep or halve a size alike end with the same symbol."""
    slack = 2 * padding - dilation * (kernel - 1) - 1 + stride
    return size if (slack, stride) == (0, 1) else (size + slack) // stride


def _transposed_size(
    size: int, kernel: int, stride: int, padding: int, dilation: int, extra: int
) -> int:
    return (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + extra + 1


@lowers("aten::convolution")
def convolution(
    onnx: OnnxBuilder,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Operand:
    require_dtype(onnx.dtype)
    count = weight.rank - 2
    stride, padding, dilation = (per_axis(option, count) for option in (stride, padding, dilation))
    options: dict[str, Any] = {"strides": stride, "pads": padding * 2, "dilations": dilation}
    *batch, channels = x.shape[:-count]
    axes: list[Sequence[Any]] = [x.shape[-count:], weight.shape[2:], stride, padding, dilation]
    if transposed:
        extra = options["output_padding"] = per_axis(output_padding, count)
        require(all(e < s for e, s in zip(extra, stride, strict=True)), "output padding is wide")
        inputs, outputs = weight.shape[0], product([weight.shape[1], groups])
        sizes = [compute(_transposed_size, *axis) for axis in zip(*axes, extra, strict=True)]
    else:
        inputs, outputs = product([weight.shape[1], groups]), weight.shape[0]
        sizes = [window_count(*axis) for axis in zip(*axes, strict=True)]
    if bias is not None:
        same(bias.shape[0], outputs)

    same(channels, inputs)
    x = with_rank(x, count + 2)
    op, shape = "ConvTranspose" if transposed else "Conv", (x.shape[0], outputs, *sizes)
    result = onnx.emit(op, x, weight, bias, shape=shape, group=groups, **options)
    return reshape(result, (*batch, outputs, *sizes))
