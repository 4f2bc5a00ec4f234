"""Copies with the elements repeated, reversed, rotated, or kept on one side of a diagonal."""

from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import BOOL, INT32, INT64, Scalar, Tensor
from ...ir.operators import Effects
from ..checks import check_allocation, check_min_rank, require, wrap_dim, wrap_dims
from ..dispatch import Aten
from ..layouts import like_first
from ..registry import check_writable, composite, op
from .strided import diagonal
from .views import sizes_of

_DATA_DEPENDENT = Effects(data_dependent_shape=True)


@op("aten::repeat(Tensor self, int[] repeats) -> Tensor")
def repeat(x: Tensor, repeats: list[int]) -> Tensor:
    require(len(repeats) >= x.ndim, "repeat needs a count for every dimension of the tensor")
    require(min(repeats, default=0) >= 0, "repeat counts must be non-negative")
    check_allocation((*repeats, x.size), x.dtype)
    sizes = (1,) * (len(repeats) - x.ndim) + x.shape
    pairs = list(zip(repeats, sizes, strict=True))
    result = np.empty([count * size for count, size in pairs], x.dtype)
    tiles = result.reshape([extent for pair in pairs for extent in pair])
    tiles[...] = x.reshape([extent for size in sizes for extent in (1, size)])
    return result


@composite("aten::tile(Tensor self, int[] dims) -> Tensor")
def tile(aten: Aten, x: Tensor, dims: list[int]) -> Any:
    return aten.repeat(x, [1] * (x.ndim - len(dims)) + dims)


def _repeat_each_by_expand(
    aten: Aten, x: Tensor, repeats: int, dim: int | None, output_size: int | None
) -> Any:
    if dim is None:
        x, dim = aten.flatten(x), 0
    dim, shape = wrap_dim(dim, x.ndim), sizes_of(aten, x)
    copies = aten.expand(
        aten.unsqueeze(x, dim + 1), [*shape[: dim + 1], repeats, *shape[dim + 1 :]]
    )
    return aten.flatten(aten.clone(copies), dim, dim + 1)


@op(
    "aten::repeat_interleave.self_int(Tensor self, int repeats, int? dim=None, *, "
    "int? output_size=None) -> Tensor",
    decomposition=_repeat_each_by_expand,
)
def repeat_each(x: Tensor, repeats: int, dim: int | None, output_size: int | None) -> Tensor:
    return repeat_interleave(x, np.array(repeats), dim, output_size)


@op(
    "aten::repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, "
    "int? output_size=None) -> Tensor",
    effects=_DATA_DEPENDENT,
)
def repeat_interleave(
    x: Tensor, repeats: Tensor, dim: int | None, output_size: int | None
) -> Tensor:
    require(repeats.dtype in (INT64, INT32), "repeats has to be an int64 or int32 tensor")
    require(repeats.min(initial=0) >= 0, "repeats can not be negative")
    if dim is None:
        x, dim = x.reshape(-1), 0
    length = x.shape[wrap_dim(dim, x.ndim)]
    total = int(np.broadcast_to(repeats, length).sum(dtype=float))
    if output_size not in (None, total):
        raise ExecutionError(f"output_size is {output_size}, but the repeats sum to {total}")
    check_allocation((total, x.size // max(length, 1)), x.dtype)
    return np.repeat(x, repeats, dim)


@op(
    "aten::repeat_interleave.Tensor(Tensor repeats, *, int? output_size=None) -> Tensor",
    effects=_DATA_DEPENDENT,
)
def repeat_positions(repeats: Tensor, output_size: int | None) -> Tensor:
    require(repeats.ndim == 1, "repeat_interleave only accept 1D vector as repeat")
    return repeat_interleave(np.arange(repeats.size, dtype=repeats.dtype), repeats, 0, output_size)


@op("aten::flip(Tensor self, int[] dims) -> Tensor", layout=like_first)
def flip(x: Tensor, dims: list[int]) -> Tensor:
    axes = tuple(wrap_dims(dims, x.ndim))
    return np.flip(x, axes).copy("K") if x.ndim else x.copy()


@composite("aten::fliplr(Tensor self) -> Tensor")
def flip_columns(aten: Aten, x: Tensor) -> Any:
    check_min_rank(2, x)
    return aten.flip(x, [1])


@composite("aten::flipud(Tensor self) -> Tensor")
def flip_rows(aten: Aten, x: Tensor) -> Any:
    check_min_rank(1, x)
    return aten.flip(x, [0])


@composite("aten::roll(Tensor self, int[1] shifts, int[1] dims=[]) -> Tensor")
def roll(aten: Aten, x: Tensor, shifts: list[int], dims: list[int]) -> Any:
    require(shifts and len(shifts) == (len(dims) or 1), "shifts and dimensions must align")
    if not dims:
        return aten.reshape(roll(aten, aten.flatten(x), shifts, [0]), list(x.shape))
    if 0 in x.shape:
        return aten.clone(x)
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % x.shape[wrap_dim(dim, x.ndim)]
        x = aten.cat([aten.slice(x, dim, cut), aten.slice(x, dim, 0, cut)], dim)
    return x


@composite("aten::rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor")
def rot90(aten: Aten, x: Tensor, k: int, dims: list[int]) -> Any:
    check_min_rank(2, x)
    require(len(dims) == 2, f"expected total rotation dims == 2, but got dims = {len(dims)}")
    first, second = wrap_dims(dims, x.ndim)
    if k % 2:
        return aten.transpose(aten.flip(x, [second if k % 4 == 1 else first]), first, second)
    return aten.flip(x, dims) if k % 4 else aten.clone(x, memory_format=0)


def _on_or_below(x: Tensor, offset: int) -> Tensor:
    check_min_rank(2, x)
    rows, columns = x.shape[-2:]
    check_allocation((rows, columns), BOOL)
    return np.tri(rows, columns, min(max(offset, -rows), columns), dtype=bool)


@op("aten::tril(Tensor self, int diagonal=0) -> Tensor", inplace=True, out=True)
def tril(x: Tensor, offset: int = 0) -> Tensor:
    return np.where(_on_or_below(x, offset), x, np.zeros((), x.dtype))


@op("aten::triu(Tensor self, int diagonal=0) -> Tensor", inplace=True, out=True)
def triu(x: Tensor, offset: int = 0) -> Tensor:
    return np.where(_on_or_below(x, offset - 1), np.zeros((), x.dtype), x)


@op("aten::diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor")
def diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    check_min_rank(1, x)
    shape = list(x.shape[:-1])
    for dim in sorted(wrap_dims((dim1, dim2), x.ndim + 1)):
        shape.insert(dim, x.shape[-1] + abs(offset))
    check_allocation(shape, x.dtype)
    result = np.zeros(shape, x.dtype)
    diagonal(result, offset, dim1, dim2)[...] = x
    return result


@op("aten::diag(Tensor self, int diagonal=0) -> Tensor", out=True)
def diag(x: Tensor, offset: int) -> Tensor:
    require(x.ndim in (1, 2), f"diag(): Supports 1D or 2D tensors. Got {x.ndim}D")
    return diag_embed(x, offset) if x.ndim == 1 else diagonal(x, offset).copy()


@op("aten::diagflat(Tensor self, int offset=0) -> Tensor")
def diagflat(x: Tensor, offset: int) -> Tensor:
    return diag_embed(x.reshape(-1), offset)


@op("aten::fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False) -> Tensor(a!)")
def fill_diagonal(x: Tensor, fill_value: Scalar, wrap: bool) -> Tensor:
    check_writable(x)
    np.fill_diagonal(x, fill_value, wrap)
    return x
