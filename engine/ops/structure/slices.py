"""Views of part of a tensor, and splitting into several."""

from itertools import accumulate, pairwise
from typing import Any

from ...errors import ExecutionError
from ...ir.dtypes import INT64, Tensor
from ...ir.operators import Effects
from ...limits import check_limit
from ..checks import check_min_rank, require, wrap_dim
from ..dispatch import Aten
from ..dispatch import aten as eager
from ..registry import composite, op

_ALL = slice(None)
_VIEWS_SELF = Effects(aliases=("self",))
_BYTES_PER_VIEW = 128


def leading(x: Tensor, dim: int) -> tuple[slice, ...]:
    """The subscripts that skip the dimensions before `dim`."""
    if not x.ndim:
        raise ExecutionError("cannot take a part of a 0-dim tensor")
    return (_ALL,) * wrap_dim(dim, x.ndim)


@op(
    "aten::slice.Tensor(Tensor(a) self, int dim=0, int? start=None, int? end=None, int step=1)"
    " -> Tensor(a)"
)
def slice_(x: Tensor, dim: int, start: int | None, end: int | None, step: int = 1) -> Tensor:
    if step <= 0:
        raise ExecutionError("slice step must be positive")
    return x[(*leading(x, dim), slice(start, end, step))]


@op("aten::select.int(Tensor(a) self, int dim, int index) -> Tensor(a)")
def select(x: Tensor, dim: int, index: int) -> Tensor:
    subscripts: Any = (*leading(x, dim), index, ...)
    part: Tensor = x[subscripts]
    return part


@op("aten::narrow(Tensor(a) self, int dim, int start, int length) -> Tensor(a)")
def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    skipped = leading(x, dim)
    size = x.shape[dim]
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise ExecutionError(
            f"start ({start}) and length ({length}) do not fit a dimension of size {size}"
        )
    return x[(*skipped, slice(first, first + length))]


@op("aten::narrow.Tensor(Tensor(a) self, int dim, Tensor start, int length) -> Tensor(a)")
def narrow_from_tensor(x: Tensor, dim: int, start: Tensor, length: int) -> Tensor:
    require(start.ndim == 0 and start.dtype.kind in "iu", "start must be a 0-dim integral Tensor")
    return narrow(x, dim, start.item(), length)


def _size_along(x: Tensor, dim: int) -> int:
    check_min_rank(1, x)
    return int(x.shape[wrap_dim(dim, x.ndim)])


def _check_part_count(count: int) -> None:
    """An empty tensor can have any number of parts, and each costs memory."""
    check_limit("allocation_bytes", count * _BYTES_PER_VIEW)


def _split_bounds(size: int, split_size: int | list[int]) -> list[int]:
    if isinstance(split_size, list):
        if sum(split_size) != size or min(split_size, default=0) < 0:
            raise ExecutionError(
                f"split sizes must be non-negative and sum exactly to {size}, but got {split_size}"
            )
        return [0, *accumulate(split_size)]
    if split_size < 0 or (split_size == 0 and size):
        raise ExecutionError(f"cannot split a dimension of size {size} into parts of {split_size}")
    if not size:
        return [0, 0]
    _check_part_count(size // split_size)
    return [*range(0, size, split_size), size]


def _chunk_bounds(size: int, chunks: int) -> list[int]:
    require(chunks > 0, "chunk expects `chunks` to be greater than 0")
    if size:
        return _split_bounds(size, -(-size // chunks))
    _check_part_count(chunks)
    return [0] * (chunks + 1)


def _cut(x: Tensor, dim: int, bounds: list[int]) -> list[Tensor]:
    skipped = leading(x, dim)
    return [x[(*skipped, slice(start, end))] for start, end in pairwise(bounds)]


def _cut_by_slices(aten: Aten, x: Tensor, dim: int, bounds: list[int]) -> list[Tensor]:
    return [aten.slice(x, dim, start, end) for start, end in pairwise(bounds)]


def _split_by_slices(aten: Aten, x: Tensor, split_size: int | list[int], dim: int) -> list[Tensor]:
    return _cut_by_slices(aten, x, dim, _split_bounds(_size_along(x, dim), split_size))


@op(
    "aten::split.Tensor(Tensor(a -> *) self, int split_size, int dim=0) -> Tensor(a)[]",
    "aten::split.sizes(Tensor(a -> *) self, int[] split_size, int dim=0) -> Tensor(a)[]",
    "aten::split(Tensor(a -> *) self, int[] split_sizes, int dim=0) -> Tensor(a)[]",
    "aten::split_with_sizes(Tensor(a -> *) self, int[] split_sizes, int dim=0) -> Tensor(a)[]",
    "aten::unsafe_split.Tensor(Tensor self, int split_size, int dim=0) -> Tensor[]",
    "aten::unsafe_split_with_sizes(Tensor self, int[] split_sizes, int dim=0) -> Tensor[]",
    effects=_VIEWS_SELF,
    decomposition=_split_by_slices,
)
def split(x: Tensor, split_size: int | list[int], dim: int) -> list[Tensor]:
    return _cut(x, dim, _split_bounds(_size_along(x, dim), split_size))


def _chunk_by_slices(aten: Aten, x: Tensor, chunks: int, dim: int) -> list[Tensor]:
    return _cut_by_slices(aten, x, dim, _chunk_bounds(_size_along(x, dim), chunks))


@op(
    "aten::chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
    "aten::unsafe_chunk(Tensor self, int chunks, int dim=0) -> Tensor[]",
    effects=_VIEWS_SELF,
    decomposition=_chunk_by_slices,
)
def chunk(x: Tensor, chunks: int, dim: int) -> list[Tensor]:
    return _cut(x, dim, _chunk_bounds(_size_along(x, dim), chunks))


def _unbind_by_selects(aten: Aten, x: Tensor, dim: int) -> list[Tensor]:
    return [aten.select(x, dim, index) for index in range(_size_along(x, dim))]


@op(
    "aten::unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
    decomposition=_unbind_by_selects,
)
def unbind(x: Tensor, dim: int) -> list[Tensor]:
    count = _size_along(x, dim)
    _check_part_count(count)
    skipped: Any = leading(x, dim)
    return [x[(*skipped, index, ...)] for index in range(count)]


@composite(
    "aten::tensor_split.sections(Tensor(a -> *) self, int sections, int dim=0) -> Tensor(a)[]",
    "aten::tensor_split.indices(Tensor(a -> *) self, int[] indices, int dim=0) -> Tensor(a)[]",
)
def tensor_split(aten: Aten, x: Tensor, cuts: int | list[int], dim: int) -> list[Tensor]:
    size = _size_along(x, dim)
    if isinstance(cuts, list):
        return _cut_by_slices(aten, x, dim, [0, *cuts, size])
    require(cuts > 0, "number of sections must be larger than 0")
    _check_part_count(cuts)
    shortest, longer = divmod(size, cuts)
    bounds = [part * shortest + min(part, longer) for part in range(cuts + 1)]
    return _cut_by_slices(aten, x, dim, bounds)


@op(
    "aten::tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, "
    "Tensor tensor_indices_or_sections, int dim=0) -> Tensor(a)[]",
    effects=Effects(data_dependent_shape=True),
)
def split_at_tensor(x: Tensor, cuts: Tensor, dim: int) -> list[Tensor]:
    require(cuts.dtype == INT64 and cuts.ndim < 2, "expected a 0-D or 1-D int64 tensor of cuts")
    return tensor_split(eager, x, cuts.tolist(), dim)


def _define_split_along(name: str, dim: int, min_rank: int) -> None:
    @composite(
        f"aten::{name}.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]",
        f"aten::{name}.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]",
    )
    def split_along(aten: Aten, x: Tensor, cuts: int | list[int]) -> list[Tensor]:
        check_min_rank(min_rank, x)
        along = min(dim, x.ndim - 1)
        if isinstance(cuts, int):
            require(cuts and x.shape[along] % cuts == 0, f"{name} needs parts of equal size")
        return tensor_split(aten, x, cuts, along)


_define_split_along("vsplit", dim=0, min_rank=2)
_define_split_along("hsplit", dim=1, min_rank=1)
_define_split_along("dsplit", dim=2, min_rank=3)
