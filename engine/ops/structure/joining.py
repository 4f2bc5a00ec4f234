"""Operators that build one tensor from a list of them."""

from functools import reduce
from itertools import combinations, combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from ...ir.dtypes import INT64, Tensor
from ...ir.operators import Effects
from ...limits import check_limit
from ..checks import check_allocation, check_rank, require, wrap_dim
from ..dispatch import Aten
from ..laying_out import laid_out
from ..layouts import format_of_all
from ..promotion import promote_types
from ..registry import composite, op
from .views import at_least, unsqueeze


@op("aten::cat(Tensor[] tensors, int dim=0) -> Tensor", out=True, layout=format_of_all)
def cat(tensors: list[Tensor], dim: int) -> Tensor:
    require(tensors, "expected a non-empty list of Tensors")
    dtype = reduce(promote_types, {x.dtype for x in tensors})
    parts = [x for x in tensors if x.shape != (0,)]  # torch lets `[]` join tensors of any rank
    if not parts:
        return np.empty(0, dtype)
    check_limit("allocation_bytes", sum([x.nbytes for x in parts]))
    return np.concatenate(parts, dim, dtype=dtype, casting="unsafe")


@composite(
    "aten::concat(Tensor[] tensors, int dim=0) -> Tensor",
    "aten::concatenate(Tensor[] tensors, int dim=0) -> Tensor",
    out=True,
)
def concatenate(aten: Aten, tensors: list[Tensor], dim: int) -> Any:
    return aten.cat(tensors, dim)


def _stack_by_cat(aten: Aten, tensors: list[Tensor], dim: int) -> Any:
    return aten.cat([aten.unsqueeze(x, dim) for x in tensors], dim)


@op(
    "aten::stack(Tensor[] tensors, int dim=0) -> Tensor",
    out=True,
    decomposition=_stack_by_cat,
    layout=None,
)
def stack(tensors: list[Tensor], dim: int) -> Tensor:
    require(len({x.shape for x in tensors}) == 1, "stack expects some tensors, all of equal size")
    shape, dim = tensors[0].shape, wrap_dim(dim, tensors[0].ndim + 1)
    parts = (
        tensors if dim < len(shape) and tensors[0].size else [unsqueeze(x, dim) for x in tensors]
    )
    joined: Tensor = laid_out(cat(parts, dim), format_of_all, parts)
    return joined.reshape(*shape[:dim], len(tensors), *shape[dim:])


@composite("aten::hstack(Tensor[] tensors) -> Tensor", out=True)
def hstack(aten: Aten, tensors: list[Tensor]) -> Any:
    dim = 1 if tensors and tensors[0].ndim > 1 else 0
    return aten.cat([at_least(aten, x, 1) for x in tensors], dim)


@composite(
    "aten::vstack(Tensor[] tensors) -> Tensor",
    "aten::row_stack(Tensor[] tensors) -> Tensor",
    out=True,
)
def vstack(aten: Aten, tensors: list[Tensor]) -> Any:
    return aten.cat([at_least(aten, x, 2) for x in tensors], 0)


@composite("aten::dstack(Tensor[] tensors) -> Tensor", out=True)
def dstack(aten: Aten, tensors: list[Tensor]) -> Any:
    return aten.cat([at_least(aten, x, 3) for x in tensors], 2)


@composite("aten::column_stack(Tensor[] tensors) -> Tensor", out=True)
def column_stack(aten: Aten, tensors: list[Tensor]) -> Any:
    return aten.cat([aten.reshape(x, [-1, 1]) if x.ndim < 2 else x for x in tensors], 1)


@op("aten::_chunk_cat(Tensor[] tensors, int dim, int num_chunks) -> Tensor")
def chunk_cat(tensors: list[Tensor], dim: int, num_chunks: int) -> Tensor:
    require(tensors and num_chunks > 0, "_chunk_cat expects tensors and a positive chunk count")
    dim = wrap_dim(dim, tensors[0].ndim)
    parts = []
    for x in tensors:
        padded_shape = (
            *x.shape[:dim],
            x.shape[dim] + -x.shape[dim] % num_chunks,
            *x.shape[dim + 1 :],
        )
        check_allocation(padded_shape, x.dtype)
        padded = np.zeros(padded_shape, x.dtype)
        padded[tuple(map(slice, x.shape))] = x
        parts.append(padded.reshape(*x.shape[:dim], num_chunks, -1))
    return cat(parts, dim + 1)


@op("aten::block_diag(Tensor[] tensors) -> Tensor")
def block_diag(tensors: list[Tensor]) -> Tensor:
    if not tensors:
        return np.empty((1, 0), np.float32)
    blocks = [np.atleast_2d(x) for x in tensors]
    check_rank(2, *blocks)
    shape = [sum(block.shape[dim] for block in blocks) for dim in (0, 1)]
    dtype = reduce(promote_types, {block.dtype for block in blocks})
    check_allocation(shape, dtype)
    result = corner = np.zeros(shape, dtype)
    for block in blocks:
        rows, columns = block.shape
        corner[:rows, :columns] = block
        corner = corner[rows:, columns:]
    return result


@composite(
    "aten::cartesian_prod(Tensor[] tensors) -> Tensor", effects=Effects(aliases=("tensors",))
)
def cartesian_prod(aten: Aten, tensors: list[Tensor]) -> Any:
    check_rank(1, *tensors)
    if len(tensors) == 1:
        return tensors[0]
    return aten.stack([aten.flatten(grid) for grid in aten.meshgrid(tensors)], 1)


@op("aten::combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor")
def choose(x: Tensor, r: int, with_replacement: bool) -> Tensor:
    check_rank(1, x)
    require(r >= 0, f"Expect a non-negative number, but got {r}")
    if not r:
        return np.empty(0, x.dtype)
    check_allocation((r, x.size), INT64)
    check_allocation((comb(x.size + r - 1 if with_replacement else x.size, r), r), INT64)
    picks = combinations_with_replacement if with_replacement else combinations
    return x[np.fromiter(picks(range(x.size), r), np.dtype((INT64, (r,))))]
