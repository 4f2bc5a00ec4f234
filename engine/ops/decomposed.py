"""Operators that models never call themselves, but that torch's decompositions leave in them."""

from typing import Any

import numpy as np

from ..ir.dtypes import Tensor, code_of_dtype
from ..ir.operators import Effects
from .checks import require
from .dispatch import Aten, aten
from .numeric.creation import OPTIONS
from .registry import composite, op

_SCALED_FORWARD = ("backward", "ortho", "forward")  # by 1, by 1 / sqrt(n) and by 1 / n
_BAG = (
    "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, "
    "bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False, "
    "int padding_idx=-1) -> (Tensor, Tensor, Tensor, Tensor)"
)


def _norm(normalization: int, is_forward: bool) -> str:
    require(0 <= normalization <= 2, f"Invalid normalization mode: {normalization}")
    return _SCALED_FORWARD[normalization if is_forward else 2 - normalization]


@op(
    "aten::_fft_c2c(Tensor self, int[] dim, int normalization, bool forward) -> Tensor", layout=None
)
def fft_c2c(x: Tensor, dims: list[int], normalization: int, forward: bool) -> Any:
    transform = aten.fft_fftn if forward else aten.fft_ifftn
    return transform(x, None, dims, _norm(normalization, forward))


@op(
    "aten::_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
    layout=None,
)
def fft_r2c(x: Tensor, dims: list[int], normalization: int, onesided: bool) -> Any:
    transform = aten.fft_rfftn if onesided else aten.fft_fftn
    return transform(x, None, dims, _norm(normalization, True))


@op(
    "aten::_fft_c2r(Tensor self, int[] dim, int normalization, int last_dim_size) -> Tensor",
    layout=None,
)
def fft_c2r(x: Tensor, dims: list[int], normalization: int, last_dim_size: int) -> Any:
    sizes = [-1] * (len(dims) - 1) + [last_dim_size]
    return aten.fft_irfftn(x, sizes, dims, _norm(normalization, False))


@composite("aten::_pdist_forward(Tensor self, float p=2.) -> Tensor")
def pdist_forward(aten: Aten, x: Tensor, p: float) -> Any:
    return aten.pdist(x, p)


@op(
    f"aten::_embedding_bag{_BAG}",
    f"aten::_embedding_bag_forward_only{_BAG}",
    effects=Effects(data_dependent_shape=True),
)
def embedding_bag(*arguments: Any) -> Any:
    *rest, padding_idx = arguments
    return aten.embedding_bag(*rest, None if padding_idx < 0 else padding_idx)


@op(f"aten::empty_strided(int[] size, int[] stride, {OPTIONS}) -> Tensor", layout=None)
def empty_strided(size: list[int], stride: list[int], dtype: int | None, *options: Any) -> Any:
    steps = zip(size, stride, strict=False)
    span = 0 if 0 in size else 1 + sum((count - 1) * step for count, step in steps)
    require(span < 2**63, f"the sizes {size} and the strides {stride} overflow")
    return aten.as_strided(aten.empty([span], dtype=dtype), size, stride)


@op(
    f"aten::new_empty_strided(Tensor self, int[] size, int[] stride, {OPTIONS}) -> Tensor",
    layout=None,
)
def new_empty_strided(
    x: Tensor, size: list[int], stride: list[int], dtype: int | None, *options: Any
) -> Any:
    return empty_strided(size, stride, code_of_dtype(x.dtype) if dtype is None else dtype)


@op(f"aten::empty_permuted(int[] size, int[] physical_layout, {OPTIONS}) -> Tensor", layout=None)
def empty_permuted(size: list[int], order: list[int], dtype: int | None, *options: Any) -> Any:
    require(sorted(order) == list(range(len(size))), f"{order} is no order of {len(size)} axes")
    dense = aten.empty([size[axis] for axis in order], dtype=dtype)
    return dense.transpose(np.argsort(order))


@op("aten::storage_offset(Tensor self) -> int", effects=Effects(layout_sensitive=True))
def storage_offset(x: Tensor) -> int:
    start: int = aten.as_strided(x, [1], [1], 0).ctypes.data if x.size else x.ctypes.data
    return (x.ctypes.data - start) // x.itemsize
