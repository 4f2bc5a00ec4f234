"""The backend's own primitives, and the torch calls that stand for several terms each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from ...ir.dtypes import DType
from ...prims.elementwise import Convert
from ...prims.joins import pad
from ...prims.products import Convolution
from ...prims.term import Literal, Primitive, Term, add
from ...prims.views import reshape, swap_last
from ...prims.weights import number_in

_ATTENTION_ALIGNMENT_BYTES = 16


@dataclass(frozen=True)
class Call(Primitive):
    """`function(*operands, *options)`. A rewrite gives it the type of the term that it replaces."""

    function: Callable[..., Tensor]
    options: tuple[Any, ...] = ()


@dataclass(frozen=True)
class HostNumber(Literal):
    """It stays a Python number, and so becomes an argument of the kernel that reads it."""


@dataclass(frozen=True)
class InRange(Primitive):
    """Its operand as an index that is safe for an axis of `size`."""

    is_input: ClassVar[bool] = True  # so that it runs on the device, even for a known index
    size: Any
    extremes: tuple[Any, Any] | None  # its lowest and highest item, if those are known


@dataclass(frozen=True)
class Finite(Primitive):
    """Its operand, provided that it has no NaN or infinity."""

    is_input: ClassVar[bool] = True


def replacing(term: Term, op: Primitive, *operands: Term) -> Term:
    return Term(op, operands, term.dtype, term.shape)


def function_of(term: Term) -> Callable[..., Tensor] | None:
    return term.op.function if isinstance(term.op, Call) else None


def on_host(x: Term) -> Term | None:
    """None unless it is a number that is known by now."""
    return HostNumber(number_in(x), x.dtype)() if x.is_known and not x.ndim else None


def product_in(dtype: DType, sums: Term) -> Term:
    """A matrix product or a convolution as a call that takes and gives `dtype`."""
    x, weight = (y if y.dtype == dtype else Convert(dtype)(y) for y in sums.operands)
    op, call = sums.op, Call(torch.matmul)
    if isinstance(op, Convolution):
        padding = tuple(before for before, _ in op.padding)
        if any(before != after for before, after in op.padding):
            x, padding = pad(x, op.padding), (0,) * len(padding)
        call = Call(convolve, (op.stride, padding, op.dilation, op.groups))
    elif weight.is_known and weight.ndim == 2:
        call, weight = Call(functional.linear), swap_last(weight)
    return Term(call, (x, weight), dtype, sums.shape)


def without_bias(term: Term, axis: int) -> tuple[Term, Term | None]:
    """If `term` adds a vector along `axis`, what it is added to and the vector."""
    if term.op == add and -term.ndim <= axis < term.ndim:
        sums, bias = term.operands
        along_axis = (term.shape[axis], *[1] * (len(term.shape[axis:]) - 1))
        is_vector = bias.shape[-len(along_axis) :] == along_axis and bias.numel == along_axis[0]
        if is_vector and sums.shape == term.shape:
            return sums, reshape(bias, [bias.numel])
    return term, None


def convolve(
    x: Tensor, filters: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    extra = [0] * len(stride)
    return torch.convolution(x, filters, None, stride, padding, dilation, False, extra, groups)


def convolve_relu(x: Tensor, filters: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    """In one kernel of cuDNN. `rest` is perhaps a tensor to add, and then as for `convolve`."""
    skips, window = rest[:-4], rest[-4:]
    if not torch.backends.cudnn.is_acceptable(x):  # type: ignore[no-untyped-call]
        return torch.relu(sum(skips, convolve(x, filters, *window) + bias[:, None, None]))
    if skips:
        return torch.cudnn_convolution_add_relu(x, filters, skips[0], 1, bias, *window)
    return torch.cudnn_convolution_relu(x, filters, bias, *window)


def max_pool(x: Tensor, taps: Any, step: Any, padding: Any, dilation: Any) -> Tensor:
    pool = torch.max_pool2d if len(taps) == 2 else torch.max_pool3d
    return pool(x, taps, step, padding, dilation)


def sum_pool(x: Tensor, taps: Any, step: Any, padding: Any, divisor: int) -> Tensor:
    return functional.avg_pool2d(x, taps, step, padding, divisor_override=divisor)


def layer_norm(x: Tensor, *rest: Any) -> Tensor:
    """`rest` is perhaps a gain and a shift, and then the number of axes and eps."""
    *affine, count, eps = rest
    gain, shift = affine or (None, None)
    return torch.layer_norm(x, x.shape[-count:], gain, shift, eps)


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float, *rest: Any) -> Tensor:
    """`rest` is perhaps a mask to add, and then whether it is causal."""
    *masks, is_causal = rest
    query, key, value = map(_aligned, (query, key, value))
    mask = _aligned(masks[0]) if masks else None
    return functional.scaled_dot_product_attention(
        query, key, value, mask, 0, is_causal, scale=scale
    )


def _aligned(x: Tensor) -> Tensor:
    """Fused attention loads whole vectors, and a misaligned load ruins the CUDA context."""
    return x.clone() if x.storage_offset() * x.itemsize % _ATTENTION_ALIGNMENT_BYTES else x
