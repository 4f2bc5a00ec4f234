"""For a call that has no lowering, one that moved the same elements in the same way.

Masks, sorting and the like have results that depend on data. But once the kernel has run, it is
known where each element came from. A stand-in takes the result and the arguments. It gives a
function on terms and the arguments for that, or None if the operator's own lowering will do.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..ir.dtypes import BOOL, FLOAT64, INT64, UINT8, Tensor
from ..ir.operators import Operator
from ..ops.dispatch import aten
from ..prims.elementwise import convert, select, widen
from ..prims.indexing import Scatter, gather
from ..prims.joins import concat
from ..prims.lower import indexing
from ..prims.lower.calls import leaves, mapped
from ..prims.reductions import total
from ..prims.term import Term
from ..prims.views import broadcast, full, reshape, sliced
from .tape import is_differentiable

Call = tuple[Callable[..., Any], Sequence[Any]]
StandIn = Callable[..., Call | None]
S = TypeVar("S", bound=StandIn)

_stand_ins: dict[str, StandIn] = {}
# All that these do is to copy elements, and perhaps to put zeros between them.
_REARRANGING = """
    alias_copy as_strided as_strided_copy block_diag combinations diag diag_embed diagflat
    diagonal_copy diagonal_scatter expand_copy im2col masked_select narrow_copy pad_sequence
    permute_copy repeat_interleave select_copy slice_copy squeeze_copy t_copy take take_along_dim
    transpose_copy unbind_copy unfold_copy unsqueeze_copy view_copy
"""
# These too, but they have a lowering unless a part is empty or an option is a tensor.
_CUTTING = ("aten::narrow", "aten::split", "aten::split_with_sizes", "aten::tensor_split")


def stands_in(names: str) -> Callable[[S], S]:
    def register(function: S) -> S:
        _stand_ins.update((f"aten::{name}", function) for name in names.split())
        return function

    return register


def stand_in_for(operator: Operator) -> StandIn | None:
    name = operator.schema.name
    if name.removeprefix("aten::") in _REARRANGING.split():
        return partial(_rearranged, operator)
    if name in _CUTTING:
        return partial(_cut, operator)
    return _stand_ins.get(name)


def _rearranged(operator: Operator, result: Any, *arguments: Any) -> Call:
    """Runs the kernel again, on the places of the elements."""
    sources: list[Tensor] = []

    def numbered(x: Any) -> Any:
        if not is_differentiable(x):
            return x
        first = 1 + sum(source.size for source in sources)
        sources.append(x)
        places = np.empty_like(x, FLOAT64)
        places[...] = np.arange(first, first + x.size).reshape(x.shape)
        return places

    moved = operator.kernel(*mapped(numbered, arguments))
    return _picked, [sources, [x.astype(INT64) for x in leaves(moved)]]


def _cut(operator: Operator, result: Any, x: Tensor, *options: Any) -> Call | None:
    is_plain = all(piece.size for piece in leaves(result))
    is_plain &= not any(isinstance(option, np.ndarray) for option in options)
    return None if is_plain else _rearranged(operator, result, x, *options)


def _picked(sources: list[Term], places: list[Term]) -> list[Term]:
    flat = [
        convert(reshape(x, [x.numel]), widen(sources[0]).dtype) for x in sources if 0 not in x.shape
    ]
    table = concat([full([1], 0, flat[0].dtype), *flat], 0)
    return [full(x.shape, 0, table.dtype) if 0 in x.shape else gather(table, x) for x in places]


def _without_masks(indices: list[Tensor | None]) -> list[Tensor | None]:
    def expanded(index: Tensor | None) -> Sequence[Tensor | None]:
        if index is None or index.dtype not in (BOOL, UINT8):
            return [index]
        return np.atleast_1d(index).nonzero()

    return [part for index in indices for part in expanded(index)]


@stands_in("index _unsafe_index")
def _index(result: Tensor, x: Tensor, indices: list[Tensor | None]) -> Call:
    return indexing.subscript, [x, _without_masks(indices)]


@stands_in("index_put _index_put_impl_")
def _index_put(result: Tensor, x: Tensor, indices: Any, values: Tensor, *options: bool) -> Call:
    return indexing.index_put, [x, _without_masks(indices), values, options[0]]


@stands_in("masked_scatter")
def _masked_scatter(result: Tensor, x: Tensor, mask: Tensor, source: Tensor) -> Call:
    mask = mask if mask.shape == result.shape else np.broadcast_to(mask, result.shape)
    return _filled_in, [x, source, np.flatnonzero(mask), result.shape]


def _filled_in(x: Term, source: Term, places: Term, shape: Any) -> Term:
    x = broadcast(x, shape)
    used = sliced(reshape(source, [source.numel]), 0, 0, places.numel)
    return reshape(Scatter(None)(reshape(x, [x.numel]), used, places), shape)


@stands_in("fill_diagonal_")
def _fill_diagonal(result: Tensor, x: Tensor, value: Any, wrap: bool) -> Call:
    return _except_where, [x, aten.fill_diagonal_(np.zeros(x.shape, BOOL), 1, wrap)]


def _except_where(x: Term, is_filled: Term) -> Term:
    return select(is_filled, 0, x)


def _by_indices(dim_at: int, result: Any, x: Tensor, *options: Any) -> Call | None:
    """The second result says where along one dimension the first came from."""
    if type(result) is not tuple:
        return _shared_by_equals, [x, np.asarray((x == result) | (np.isnan(x) & np.isnan(result)))]
    dim = [option for option in options if type(option) is int][dim_at]
    indices = result[1] if result[1].ndim == x.ndim else np.expand_dims(result[1], dim)
    return _gathered, [x, dim, indices]


def _gathered(x: Term, dim: int, indices: Term) -> list[Term]:
    return [indexing.gather_elements(x, dim, indices, False) if x.ndim else x]


def _shared_by_equals(x: Term, is_equal: Term) -> Term:
    return total(select(is_equal, x, 0), range(x.ndim)) / total(
        convert(is_equal, x.dtype), range(x.ndim)
    )


stands_in("sort median nanmedian mode cummax cummin")(partial(_by_indices, 0))
stands_in("topk kthvalue")(partial(_by_indices, 1))


def _pooled_by_indices(count: int, result: Any, x: Tensor, *options: Any) -> Call:
    planes = x.shape[:-count]
    starts = np.arange(0, x.size, math.prod(x.shape[-count:]) or 1).reshape(*planes, *[1] * count)
    return _picked, [[x], [result[1] + starts + 1]]


for _count in (1, 2, 3):
    stands_in(f"max_pool{_count}d_with_indices adaptive_max_pool{_count}d")(
        partial(_pooled_by_indices, _count)
    )
