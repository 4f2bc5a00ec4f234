"""Torch's C++ classes of packed weights, and how each is rebuilt from its pickled state."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import ArchiveError, ExecutionError
from ...ir.dtypes import FLOAT16, FLOAT32, Tensor
from ...ir.objects import ScriptObject
from ...ir.type_parser import declare_native_class
from ...ir.types import ClassType
from ..neural.cells import Weights
from .tensor import QuantizedTensor, centered, dequantize, quantizer_of

_CLASSES = "__torch__.torch.classes"
LINEAR = declare_native_class(f"{_CLASSES}.quantized.LinearPackedParamsBase")
CONV_2D = declare_native_class(f"{_CLASSES}.quantized.Conv2dPackedParamsBase")
CONV_3D = declare_native_class(f"{_CLASSES}.quantized.Conv3dPackedParamsBase")
EMBEDDING = declare_native_class(f"{_CLASSES}.quantized.EmbeddingPackedParamsBase")
CELL = declare_native_class(f"{_CLASSES}.rnn.CellParamsBase")
MOBILE_LINEAR = declare_native_class(f"{_CLASSES}.xnnpack.LinearOpContext")
MOBILE_CONV = declare_native_class(f"{_CLASSES}.xnnpack.Conv2dOpContext")
MOBILE_CONV_TRANSPOSE = declare_native_class(f"{_CLASSES}.xnnpack.TransposeConv2dOpContext")


@dataclass(frozen=True, eq=False)
class Layer:
    """A quantized weight, or a float one that was rounded to float16, and its bias."""

    weight: Tensor
    bias: Tensor | None

    @cached_property
    def steps(self) -> Tensor:
        """The weight in units of its scale, as float32: BLAS has no integer products."""
        return centered(self.weight)

    @cached_property
    def scale(self) -> Tensor:
        return np.asarray(quantizer_of(self.weight).scale, FLOAT32)


@dataclass(frozen=True, eq=False)
class ConvLayer(Layer):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int


@dataclass(frozen=True)
class DynamicLayer:
    """A layer whose input is quantized on each call, to 7 bits if `reduce_range`."""

    layer: Layer
    reduce_range: bool


def pack(class_type: ClassType, contents: Any) -> ScriptObject:
    return ScriptObject(class_type, {"contents": contents})


def unpack(packed: ScriptObject) -> Any:
    return packed.attributes["contents"]


def pack_linear(weight: Tensor, bias: Tensor | None) -> ScriptObject:
    if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        raise ExecutionError("a linear layer needs a weight matrix, and a bias for each row of it")
    if not isinstance(weight, QuantizedTensor):
        largest = float(np.finfo(FLOAT16).max)
        weight = weight.clip(-largest, largest).astype(FLOAT16).astype(FLOAT32)
    return pack(LINEAR, Layer(weight, bias))


def pack_embedding(weight: Tensor) -> ScriptObject:
    return pack(EMBEDDING, dequantize(weight))


def pack_cell(w_ih: ScriptObject, w_hh: ScriptObject, reduce_range: bool = False) -> ScriptObject:
    """The biases are those inside the two layers."""
    layers = DynamicLayer(unpack(w_ih), reduce_range), DynamicLayer(unpack(w_hh), reduce_range)
    return pack(CELL, Weights(*layers))


def _restore_conv(rank: int, state: Any) -> ConvLayer:
    if state[0] == "2":
        _, (config, weight), (bias,) = state
        _, *values, groups, transposed = config.tolist()
    elif state[0] == 3:
        _, (_, *values, groups, transposed), (_, weight, bias) = state
    else:
        weight, bias, *lists, groups = state
        values = [item.item() for part in lists for item in part] + [0] * rank
        groups, transposed = groups.item(), False
    stride, padding, dilation, output_padding = (
        list(values[start : start + rank]) for start in range(0, 4 * rank, rank)
    )
    return ConvLayer(
        weight, bias, stride, padding, dilation, bool(transposed), output_padding, groups
    )


def _restore(class_type: ClassType, state: Any) -> ScriptObject:
    if class_type is LINEAR:
        return pack_linear(*state)
    if class_type in (CONV_2D, CONV_3D):
        return pack(class_type, _restore_conv(2 if class_type is CONV_2D else 3, state))
    if class_type is EMBEDDING:
        _version, (weight,), _, _ = state
        return pack_embedding(weight)
    if class_type is CELL:
        _kind, _, _, flags, (w_ih, w_hh) = state
        return pack_cell(w_ih, w_hh, any(flags))
    return pack(class_type, tuple(state))


def restore_native_object(class_type: ClassType, state: Any) -> ScriptObject:
    """An instance of one of the native classes above, from what its `__getstate__` returned."""
    try:
        return _restore(class_type, state)
    except (AttributeError, ExecutionError, LookupError, TypeError, ValueError) as error:
        raise ArchiveError(
            f"the saved state of a {class_type.name} is malformed: {error}"
        ) from error
