"""Batch, layer, group and instance normalisation. `rms_norm` decomposes."""

from typing import Any

from ...ir.refusal import require
from ...ir.sizes import Size, product, require_same, require_shape
from ..composites import Normalize
from ..elementwise import convert, sqrt, widen
from ..term import Term
from ..views import along, full, reshape
from .operands import UNCOMPUTED
from .registry import lowers


def _per_channel(x: Term, vector: Term | None, default: int) -> Term:
    if vector is None:
        return x.like(default)
    require_same(vector.numel, x.shape[1])
    return along(convert(vector, x.dtype), 1, x.ndim)


@lowers("batch_norm")
def batch_norm(
    x: Term,
    weight: Term | None,
    bias: Term | None,
    mean: Term,
    variance: Term,
    training: bool,
    momentum: Any,
    eps: float,
    cudnn_enabled: bool = False,
) -> Term:
    """A scale and a shift, as in torch. A rewrite folds them into a convolution before them."""
    require(not training, "it uses the batch's statistics")
    wide = widen(x)
    scale = _per_channel(wide, weight, 1) / sqrt(_per_channel(wide, variance, 1) + eps)
    shift = _per_channel(wide, bias, 0) - _per_channel(wide, mean, 0) * scale
    return convert(wide * scale + shift, x.dtype)


@lowers("layer_norm")
def layer_norm(
    x: Term, sizes: list[Size], weight: Term | None, bias: Term | None, eps: float, *options: Any
) -> Term:
    wide, axes = widen(x), tuple(range(x.ndim - len(sizes), x.ndim))
    affine = []
    if weight is not None or bias is not None:
        for given, default in ((weight, 1), (bias, 0)):
            affine.append(full(sizes, default, wide.dtype) if given is None else widen(given))
    for shape in (x.shape[-len(sizes) :], *(parameter.shape for parameter in affine)):
        require_shape(shape, sizes)
    return convert(Normalize(axes, eps)(wide, *affine), x.dtype)


@lowers("group_norm")
def group_norm(
    x: Term, groups: Size, weight: Term | None, bias: Term | None, eps: float, *options: Any
) -> Term:
    batch, channels, *sizes = x.shape
    members = channels // groups
    require(members * product(sizes) > 1, "a group has one element")
    grouped = reshape(widen(x), (batch, groups, members, *sizes))
    result = reshape(Normalize(tuple(range(2, grouped.ndim)), eps)(grouped), x.shape)
    if weight is not None or bias is not None:
        result = result * _per_channel(result, weight, 1) + _per_channel(result, bias, 0)
    return convert(result, x.dtype)


@lowers("instance_norm")
def instance_norm(
    x: Term,
    weight: Term | None,
    bias: Term | None,
    mean: Term,
    variance: Term,
    use_input_stats: bool,
    momentum: Any,
    eps: float,
    cudnn_enabled: bool,
) -> Term:
    if not use_input_stats:
        return batch_norm(x, weight, bias, mean, variance, False, momentum, eps)
    require(mean is None and variance is None, "it updates the running statistics")
    return group_norm(x, x.shape[1], weight, bias, eps)


# What torch.export writes. Their later results serve only torch's backward pass.
lowers("native_layer_norm")(lambda *arguments: (layer_norm(*arguments), UNCOMPUTED, UNCOMPUTED))


@lowers("native_group_norm")
def native_group_norm(
    x: Term, weight: Term | None, bias: Term | None, *options: Any
) -> tuple[Any, ...]:
    *sizes, groups, eps = options
    require_shape(sizes, (*x.shape[:2], product(x.shape[2:])))
    return group_norm(x, groups, weight, bias, eps), UNCOMPUTED, UNCOMPUTED
