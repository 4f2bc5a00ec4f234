"""Linear, convolution and embedding layers with quantized weights.

A static layer maps quantized tensors to quantized tensors. A dynamic one maps floats to floats,
and quantizes its input on each call. Both multiply whole numbers in float32, where sums are exact
up to 2**24 and BLAS is fast.
"""

from functools import partial
from typing import Any

import numpy as np

from ...errors import UnsupportedOperatorError
from ...ir.dtypes import FLOAT32, UINT8, Tensor
from ...ir.objects import ScriptObject
from ...ir.types import ClassType
from ..neural.arrays import check_rank_among, per_channel
from ..neural.convolution import convolution
from ..neural.embedding import SUM, embedding, embedding_bag
from ..registry import op
from .conversion import choose_quantizer
from .packed import (
    CONV_2D,
    CONV_3D,
    EMBEDDING,
    LINEAR,
    ConvLayer,
    Layer,
    pack,
    pack_embedding,
    pack_linear,
    unpack,
)
from .tensor import (
    QuantizedTensor,
    Quantizer,
    centered,
    dequantize,
    from_steps,
    integers_of,
    quantize,
    quantizer_of,
    with_quantizer,
)

_OUTPUT = "float output_scale, int output_zero_point"


def _accumulate(x: Tensor, layer: Layer) -> Tensor:
    """The layer's sums without its bias, in units of the input's scale times the weight's."""
    if not isinstance(layer, ConvLayer):
        rows = centered(x).reshape(-1, x.shape[-1])
        return (rows @ layer.steps.T).reshape(*x.shape[:-1], len(layer.steps))
    geometry = layer.stride, layer.padding, layer.dilation, layer.transposed, layer.output_padding
    if x.ndim == 3:  # torch packs a 1D convolution as a 2D one of height 1
        return _accumulate(x[:, :, None], layer)[:, :, 0]
    return convolution(centered(x), layer.steps, None, *geometry, layer.groups)


def _along_channels(values: Tensor, layer: Layer, ndim: int) -> Tensor:
    return per_channel(values, ndim) if isinstance(layer, ConvLayer) else values


def static_layer(
    relu: bool, x: Tensor, packed: ScriptObject, scale: float, zero_point: int
) -> Tensor:
    layer = unpack(packed)
    steps = _accumulate(x, layer)
    unit = layer.scale * quantizer_of(x).scale
    if layer.bias is not None:
        steps += _along_channels(layer.bias / unit, layer, x.ndim)
    steps *= _along_channels(unit / scale, layer, x.ndim)
    if relu:
        np.fmax(steps, 0, out=steps)
    return from_steps(steps, Quantizer(scale, zero_point), x.dtype)


def dynamic_linear(x: Tensor, layer: Layer, reduce_range: bool) -> Tensor:
    result: Tensor
    if isinstance(layer.weight, QuantizedTensor):
        quantizer = choose_quantizer(x, reduce_range)
        result = _accumulate(quantize(x, quantizer, UINT8), layer)
        result *= layer.scale * quantizer.scale
    else:
        result = x @ layer.weight.T
    if layer.bias is not None:
        result += layer.bias
    return result.astype(FLOAT32, copy=False)


def _dynamic_layer(relu: bool, x: Tensor, packed: ScriptObject, reduce_range: bool = False) -> Any:
    result = dynamic_linear(x, unpack(packed), reduce_range)
    return np.maximum(result, 0) if relu else result


for _suffix, _relu in (("", False), ("_relu", True)):
    _operands = f"Tensor X, {LINEAR.name} W_prepack"
    op(f"quantized::linear{_suffix}({_operands}, float Y_scale_i, int Y_zero_point_i) -> Tensor")(
        partial(static_layer, _relu)
    )
    op(
        f"quantized::linear{_suffix}_dynamic({_operands}, bool reduce_range=False) -> Tensor",
        f"quantized::linear{_suffix}_dynamic_fp16({_operands}) -> Tensor",
    )(partial(_dynamic_layer, _relu))


@op(
    f"quantized::linear_prepack(Tensor W, Tensor? B=None) -> {LINEAR.name}",
    f"quantized::linear_prepack_fp16(Tensor W, Tensor? B=None) -> {LINEAR.name}",
)
def linear_prepack(weight: Tensor, bias: Tensor | None) -> ScriptObject:
    return pack_linear(weight.copy(), None if bias is None else bias.copy())


def _unpack_layer(rank: int | None, packed: ScriptObject) -> tuple[Tensor, Tensor | None]:
    layer = unpack(packed)
    weight = layer.weight.copy()
    if rank == 1:
        weight = with_quantizer(integers_of(weight)[:, :, 0], quantizer_of(weight))
    return weight, None if layer.bias is None else layer.bias.copy()


op(
    f"quantized::linear_unpack({LINEAR.name} W_prepack) -> (Tensor, Tensor?)",
    f"quantized::linear_unpack_fp16({LINEAR.name} W_prepack) -> (Tensor, Tensor?)",
)(partial(_unpack_layer, None))


def _conv_transpose_prepack(
    class_type: ClassType,
    rank: int,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    output_padding: list[int],
    dilation: list[int],
    groups: int,
    transposed: bool = True,
) -> ScriptObject:
    check_rank_among("the weight of a quantized convolution", weight, rank + 2)
    integers = integers_of(weight).copy()
    if rank == 1:
        integers = integers[:, :, None]
        stride, dilation = [1, *stride[:1]], [1, *dilation[:1]]
        padding, output_padding = [0, *padding[:1]], [0, *output_padding[:1]]
    weight = with_quantizer(integers, quantizer_of(weight))
    bias = None if bias is None else bias.copy()
    geometry = list(stride), list(padding), list(dilation), transposed, list(output_padding)
    return pack(class_type, ConvLayer(weight, bias, *geometry, groups))


def _conv_prepack(class_type: ClassType, rank: int, *arguments: Any) -> ScriptObject:
    weight, bias, stride, padding, dilation, groups = arguments
    return _conv_transpose_prepack(
        class_type, rank, weight, bias, stride, padding, [0], dilation, groups, transposed=False
    )


def _dynamic_convolution(x: Tensor, packed: ScriptObject, reduce_range: bool) -> Tensor:
    """Torch quantizes the result too, with the scale that it chose for the input."""
    quantizer = choose_quantizer(x, reduce_range)
    integers = quantize(x, quantizer, UINT8)
    return dequantize(static_layer(False, integers, packed, quantizer.scale, quantizer.zero_point))


def _with_repeated_geometry(relu: bool, x: Tensor, packed: ScriptObject, *options: Any) -> Tensor:
    """Older archives pass the geometry again, before the result's scale and zero point."""
    return static_layer(relu, x, packed, *options[-2:])


def _register_convolution(rank: int, class_type: ClassType) -> None:
    conv, transpose = f"quantized::conv{rank}d", f"quantized::conv_transpose{rank}d"
    packed, overload = class_type.name, ".new" if rank > 1 else ""
    head = "Tensor weight, Tensor? bias, int[] stride, int[] padding"
    tail = f"int[] dilation, int groups) -> {packed}"
    run = f"(Tensor qx, {packed} packed_weight, {_OUTPUT}) -> Tensor"
    old_run = (
        f"(Tensor qx, {packed} weight, int[] stride, int[] padding, int[] dilation, int groups, "
        f"{_OUTPUT}) -> Tensor"
    )
    for name, relu in ((conv, False), (f"{conv}_relu", True)):
        op(f"{name}{overload}{run}")(partial(static_layer, relu))
        if rank > 1:
            op(f"{name}{old_run}")(partial(_with_repeated_geometry, relu))
    op(f"{transpose}{run}")(partial(static_layer, False))
    op(f"{conv}_prepack({head}, {tail}")(partial(_conv_prepack, class_type, rank))
    op(f"{transpose}_prepack({head}, int[] output_padding, {tail}")(
        partial(_conv_transpose_prepack, class_type, rank)
    )
    for name in (conv, transpose):
        op(f"{name}_dynamic(Tensor qx, {packed} packed_weight, bool reduce_range=False) -> Tensor")(
            _dynamic_convolution
        )
        op(f"{name}_unpack({packed} packed_weights) -> (Tensor, Tensor?)")(
            partial(_unpack_layer, rank)
        )


for _rank, _class in ((1, CONV_2D), (2, CONV_2D), (3, CONV_3D)):
    _register_convolution(_rank, _class)


op(f"quantized::embedding_bag_prepack(Tensor weight) -> {EMBEDDING.name}")(pack_embedding)


@op(
    f"quantized::embedding_byte({EMBEDDING.name} weight, Tensor indices, "
    "bool pruned_weights=False) -> Tensor"
)
def embedding_byte(packed: ScriptObject, indices: Tensor, pruned_weights: bool) -> Tensor:
    return embedding(unpack(packed), indices)


@op(
    f"quantized::embedding_bag_byte({EMBEDDING.name} weight, Tensor indices, Tensor? offsets=None, "
    "bool scale_grad_by_freq=False, int mode=0, bool pruned_weights=False, "
    "Tensor? per_sample_weights=None, Tensor? compressed_indices_mapping=None, "
    "bool include_last_offset=False) -> Tensor"
)
def embedding_bag_byte(
    packed: ScriptObject, indices: Tensor, offsets: Tensor | None, *options: Any
) -> Tensor:
    """Torch sums each bag, whatever the mode."""
    _, _, is_pruned, sample_weights, _, include_last_offset = options
    if is_pruned:
        raise UnsupportedOperatorError("pruned quantized embeddings are not supported")
    if offsets is None:
        offsets = np.arange(len(indices)) * indices.shape[1]
    return embedding_bag(
        unpack(packed), indices, offsets, False, SUM, False, sample_weights, include_last_offset
    )[0]
