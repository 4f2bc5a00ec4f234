"""Rewrites of the lowered graph. ONNX Runtime's own are off, so these are all that there are."""

from ..builder import OnnxBuilder, Operand
from .averages import average_by_rows
from .blocking import block_channels
from .driver import rewrite
from .folding import fold_into_convolution, fold_padding, fuse_into_convolution
from .pruning import prune_rows
from .quantize import quantize_product


def optimize(
    onnx: OnnxBuilder, results: list[Operand], int8: bool
) -> tuple[list[Operand], Operand | None]:
    """Faster forms of the results, and one scalar that is NaN if any alarm is."""
    rules = [
        fold_padding,
        fold_into_convolution,
        block_channels,
        fuse_into_convolution,
        average_by_rows,
    ]
    watched = prune_rows(results + _take_alarms(onnx))
    for rule in [quantize_product, *rules] if int8 else rules:
        watched = rewrite(watched + _take_alarms(onnx), rule)
    alarms = dict.fromkeys(watched[len(results) :] + _take_alarms(onnx))
    return watched[: len(results)], onnx.emit("Sum", *alarms, shape=()) if alarms else None


def _take_alarms(onnx: OnnxBuilder) -> list[Operand]:
    alarms, onnx.alarms = onnx.alarms, []
    return alarms
