"""The nodes that are more than one call of the ATen operator of the same name."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .checks import Checks

Kernel = Callable[..., Any]  # takes the run's `Checks`, and then the node's inputs
KERNELS: dict[str, Kernel] = {}

_ATTENTION_ALIGNMENT_BYTES = 16


def implements(*kinds: str) -> Callable[[Kernel], Kernel]:
    def register(kernel: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(kinds, kernel))
        return kernel

    return register


@implements("aten::contiguous", "aten::detach", "aten::alias", "prim::data")
def unchanged(checks: Checks, x: Tensor, *layout: Any) -> Tensor:
    """Nothing in a group writes to a tensor or looks at its strides."""
    return x


@implements("aten::size")
def size(checks: Checks, x: Tensor, dim: int) -> int:
    return x.size(dim)


@implements("prim::ListConstruct")
def list_construct(checks: Checks, *items: Any) -> list[Any]:
    return list(items)


@implements("prim::ListUnpack")
def list_unpack(checks: Checks, items: Sequence[Any]) -> Sequence[Any]:
    return items


@implements("prim::Expect")
def expect(checks: Checks, holds: bool) -> tuple[()]:
    if not holds:
        raise ValueError("the input differs from what the group expects")
    return ()


@implements("prim::AsInPlace")
def as_in_place(checks: Checks, result: Tensor, target: Tensor) -> Tensor:
    if result.shape != target.shape:
        raise ValueError("the result does not fit the tensor that it is written to")
    return result.to(target.dtype)


@implements("prim::Collect")
def collect(checks: Checks, collected: list[Tensor] | None, item: Tensor) -> list[Tensor]:
    """The list so far has no other user, so it can grow in place."""
    items = collected or []
    items.append(item)
    return items


@implements("prim::StackCollected")
def stack_collected(checks: Checks, collected: list[Tensor], dim: int, count: int) -> Tensor:
    return torch.stack(collected, dim)


@implements("aten::embedding")
def embedding(checks: Checks, table: Tensor, ids: Tensor, *training_options: Any) -> Tensor:
    return torch.embedding(table, checks.bounded(ids, len(table)))


@implements("aten::index_select")
def index_select(checks: Checks, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return x.index_select(dim, checks.bounded(index, x.size(dim)))


@implements("aten::gather")
def gather(checks: Checks, x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    return x.gather(dim, checks.bounded(index, x.size(dim)))


@implements("aten::scatter")
def scatter(checks: Checks, x: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    return x.scatter(dim, checks.bounded(index, x.size(dim)), source)


@implements("aten::scatter_add")
def scatter_add(checks: Checks, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return x.scatter_add(dim, checks.bounded(index, x.size(dim)), source)


@implements("aten::index")
def subscript(checks: Checks, x: Tensor, indexes: Sequence[Tensor | None]) -> Any:
    bounded = [
        None if index is None else checks.bounded(index, x.size(axis), wraps=True)
        for axis, index in enumerate(indexes)
    ]
    return torch.ops.aten.index.Tensor(x, bounded)


@implements("aten::masked_fill")
def masked_fill(checks: Checks, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor):  # which ATen would read back to the host
        return torch.where(mask, value.to(x.dtype), x)
    return x.masked_fill(mask, value)


@implements("aten::scaled_dot_product_attention")
def attention(checks: Checks, *arguments: Any) -> Tensor:
    *tensors, dropout, is_causal, scale, is_grouped = arguments
    query, key, value, mask = map(_aligned, tensors)
    return functional.scaled_dot_product_attention(
        query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=is_grouped
    )


def _aligned(x: Any) -> Any:
    """Fused attention loads whole vectors, and a misaligned load ruins the CUDA context."""
    is_aligned = x is None or x.storage_offset() * x.itemsize % _ATTENTION_ALIGNMENT_BYTES == 0
    return x if is_aligned else x.clone()


@implements("cuda::additive_mask")
def additive_mask(checks: Checks, visible: Tensor, query: Tensor) -> Tensor:
    return query.new_full(visible.shape, -math.inf).masked_fill_(visible, 0.0)


@implements("cuda::split_features")
def split_features(checks: Checks, x: Tensor, widths: list[int]) -> Sequence[Tensor]:
    return x.split_with_sizes(widths, -1)


@implements("cuda::require_finite")
def require_finite(checks: Checks, x: Tensor) -> tuple[()]:
    checks.fail_if((x.sum(dtype=torch.float32) * 0).isnan())  # fewer kernels than `isfinite`
    return ()


@implements("cuda::conv_relu")
def conv_relu(
    checks: Checks,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    skip: Tensor | None,
    *window: Any,
) -> Tensor:
    """`relu(conv2d(x) + skip)`, in one kernel of cuDNN. `window` is stride, padding, dilation."""
    stride, padding, dilation = window
    has_cudnn = torch.backends.cudnn.is_acceptable(x)  # type: ignore[no-untyped-call]
    if not (has_cudnn and fits_fused_kernel(x, weight, skip, window)):
        result = torch.conv2d(x, weight, bias, stride, padding, dilation)
        return torch.relu(result if skip is None else result + skip)
    if skip is None:
        return torch.cudnn_convolution_relu(x, weight, bias, stride, padding, dilation, 1)
    return torch.cudnn_convolution_add_relu(x, weight, skip, 1, bias, stride, padding, dilation, 1)


def fits_fused_kernel(x: Tensor, weight: Tensor, skip: Tensor | None, window: Any) -> bool:
    """The fused kernel neither checks sizes nor broadcasts."""
    shape = [x.shape[0], weight.shape[0]]
    axes = zip(x.shape[2:], weight.shape[2:], *window, strict=True)
    for extent, taps, stride, padding, dilation in axes:
        shape.append((extent + 2 * padding - dilation * (taps - 1) - 1) // stride + 1)
    is_valid = x.shape[1] == weight.shape[1] and min(shape) > 0
    return is_valid and (skip is None or list(skip.shape) == shape)
