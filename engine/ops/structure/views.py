"""Operators that show the same elements under another shape or order of dimensions."""

import math
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import (
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    Tensor,
    dtype_of_code,
    is_complex,
)
from ...ir.operators import Effects
from ..checks import check_min_rank, require, wrap_dim, wrap_dims
from ..dispatch import Aten
from ..registry import composite, op

VIEWS_IF_IT_CAN = Effects(aliases=("self",), layout_sensitive=True)
_PRESERVE_FORMAT = 1
_RANK_OF_CHANNELS_LAST_FORMAT = {2: 4, 3: 5}


# Torch's `view` refuses where this copies. It becomes `prim::StrictView` wherever that could show.
@op(
    "aten::view(Tensor(a) self, int[] size) -> Tensor(a)",
    "aten::reshape(Tensor(a) self, int[] shape) -> Tensor(a)",
    effects=VIEWS_IF_IT_CAN,
)
def reshape(x: Tensor, shape: list[int]) -> Tensor:
    try:
        if not shape or min(shape) >= -1:  # NumPy takes every negative size for -1
            return x.reshape(shape)
    except ValueError:
        pass
    raise ExecutionError(f"shape '{shape}' is invalid for input of size {x.size}")


@op("prim::StrictView(Tensor(a) self, int[] size) -> Tensor(a)", effects=VIEWS_IF_IT_CAN)
def strict_view(x: Tensor, size: list[int]) -> Tensor:
    """Negative strides are let through: torch has none, so it has no rule for them."""
    result = reshape(x, size)
    if not (x.flags.c_contiguous or np.may_share_memory(result, x) or min(x.strides) < 0):
        raise ExecutionError(
            f"view size {size} is not compatible with the input tensor's size and strides; "
            "make it contiguous first"
        )
    return result


@composite("aten::_unsafe_view(Tensor self, int[] size) -> Tensor", effects=VIEWS_IF_IT_CAN)
def unsafe_view(aten: Aten, x: Tensor, size: list[int]) -> Any:
    return aten.reshape(x, size)


def sizes_of(aten: Aten, x: Tensor) -> list[int]:
    """The shape, in a form that a decomposition may use when sizes vary."""
    return [aten.size(x, dim) for dim in range(x.ndim)]


@composite(
    "aten::view_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    "aten::reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    effects=VIEWS_IF_IT_CAN,
)
def reshape_as(aten: Aten, x: Tensor, other: Tensor) -> Any:
    return aten.reshape(x, sizes_of(aten, other))


@op("aten::view.dtype(Tensor(a) self, int dtype) -> Tensor(a)", effects=VIEWS_IF_IT_CAN)
def reinterpret(x: Tensor, dtype: int) -> Tensor:
    return x.view(dtype_of_code(dtype))


def _merge_dims(sizes: list[int], start_dim: int, end_dim: int) -> list[int]:
    start, end = wrap_dim(start_dim, len(sizes)), wrap_dim(end_dim, len(sizes))
    require(start <= end, "flatten() has invalid args: start_dim cannot come after end_dim")
    return [*sizes[:start], math.prod(sizes[start : end + 1]), *sizes[end + 1 :]]


def _flatten_by_reshape(aten: Aten, x: Tensor, start_dim: int, end_dim: int) -> Any:
    return aten.reshape(x, _merge_dims(sizes_of(aten, x), start_dim, end_dim))


@op(
    "aten::flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
    effects=VIEWS_IF_IT_CAN,
    decomposition=_flatten_by_reshape,
)
def flatten(x: Tensor, start_dim: int, end_dim: int) -> Tensor:
    return x.reshape(_merge_dims(list(x.shape), start_dim, end_dim))


@composite("aten::unflatten.int(Tensor(a) self, int dim, int[] sizes) -> Tensor(a)")
def unflatten(aten: Aten, x: Tensor, dim: int, sizes: list[int]) -> Any:
    check_min_rank(1, x)
    require(sizes, "unflatten: sizes must be non-empty")
    dim, shape = wrap_dim(dim, x.ndim), sizes_of(aten, x)
    if sizes.count(-1) == 1:  # `reshape` could not infer it if another dimension were empty
        at = sizes.index(-1)
        before, after = sizes[:at], sizes[at + 1 :]
        sizes = [*before, shape[dim] // math.prod(before + after), *after]
    return aten.reshape(x, [*shape[:dim], *sizes, *shape[dim + 1 :]])


@composite("aten::ravel(Tensor(a) self) -> Tensor(a)", effects=VIEWS_IF_IT_CAN)
def ravel(aten: Aten, x: Tensor) -> Any:
    return aten.reshape(aten.contiguous(x), [-1])


@op(
    "aten::contiguous(Tensor(a) self, *, int memory_format=0) -> Tensor(a)",
    effects=VIEWS_IF_IT_CAN,
)
def contiguous(x: Tensor, memory_format: int = 0) -> Tensor:
    if memory_format in _RANK_OF_CHANNELS_LAST_FORMAT:
        rank = _RANK_OF_CHANNELS_LAST_FORMAT[memory_format]
        require(x.ndim == rank, f"required rank {rank} tensor to use channels_last format")
        return np.moveaxis(contiguous(np.moveaxis(x, 1, -1)), -1, 1)
    if x.flags.c_contiguous:
        return x
    require(
        memory_format != _PRESERVE_FORMAT,
        "preserve memory format is unsupported by the contiguous operator",
    )
    return x.copy()


@op("aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)")
def permute(x: Tensor, dims: list[int]) -> Tensor:
    return x.transpose(dims)


@op("aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)")
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    if x.ndim:
        return x.swapaxes(dim0, dim1)
    return x.reshape(1).swapaxes(dim0, dim1).reshape(())


@composite(
    "aten::swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)",
    "aten::swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
)
def swap_dims(aten: Aten, x: Tensor, dim0: int, dim1: int) -> Any:
    return aten.transpose(x, dim0, dim1)


@composite("aten::numpy_T(Tensor(a) self) -> Tensor(a)")
def reverse_dims(aten: Aten, x: Tensor) -> Any:
    return aten.permute(x, list(reversed(range(x.ndim))))


@op("aten::t(Tensor(a) self) -> Tensor(a)", decomposition=reverse_dims)
def t(x: Tensor) -> Tensor:
    if x.ndim > 2:
        raise ExecutionError(f"t() expects a tensor with <= 2 dimensions, but self is {x.ndim}D")
    return x.T


@composite("aten::mT(Tensor(a) self) -> Tensor(a)")
def transpose_matrices(aten: Aten, x: Tensor) -> Any:
    return aten.transpose(x, -2, -1) if x.ndim else x


@composite("aten::mH(Tensor(a) self) -> Tensor(a)", "aten::adjoint(Tensor(a) self) -> Tensor(a)")
def adjoint(aten: Aten, x: Tensor) -> Any:
    return aten.conj(aten.mT(x)) if is_complex(x.dtype) else aten.mT(x)


@composite("aten::matrix_H(Tensor(a) self) -> Tensor(a)")
def matrix_adjoint(aten: Aten, x: Tensor) -> Any:
    require(x.ndim in (0, 2), "tensor.H is only supported on matrices (2-D tensors)")
    return aten.mH(x)


@composite(
    "aten::movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
    "aten::movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
    "aten::moveaxis.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
    "aten::moveaxis.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
)
def move_dims(aten: Aten, x: Tensor, source: Any, destination: Any) -> Any:
    if isinstance(source, int):
        source, destination = [source], [destination]
    require(len(source) == len(destination), "movedim: source and destination differ in length")
    moved = dict(zip(wrap_dims(destination, x.ndim), wrap_dims(source, x.ndim), strict=True))
    others = (dim for dim in range(x.ndim) if dim not in moved.values())
    return aten.permute(x, [moved[dim] if dim in moved else next(others) for dim in range(x.ndim)])


@op(
    "aten::squeeze(Tensor(a) self) -> Tensor(a)",
    "aten::squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
    "aten::squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)",
    effects=Effects(size_dependent_rank=True),
)
def squeeze(x: Tensor, dim: int | list[int] | None = None) -> Tensor:
    if dim is None:
        return x.reshape([size for size in x.shape if size != 1])
    dims = (wrap_dim(dim, x.ndim),) if isinstance(dim, int) else wrap_dims(dim, x.ndim)
    return x.reshape([size for at, size in enumerate(x.shape) if size != 1 or at not in dims])


@op("aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)")
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    shape, at = x.shape, wrap_dim(dim, x.ndim + 1)
    return x.reshape((*shape[:at], 1, *shape[at:]))


def at_least(aten: Aten, x: Tensor, rank: int) -> Any:
    """Add dimensions as `atleast_1d`, `2d` and `3d` do: two in front, the third behind."""
    while x.ndim < rank:
        x = aten.unsqueeze(x, -1 if x.ndim == 2 else 0)
    return x


def _define_at_least(rank: int) -> None:
    @composite(
        f"aten::atleast_{rank}d(Tensor self) -> Tensor",
        f"aten::atleast_{rank}d.Sequence(Tensor[] tensors) -> Tensor[]",
        effects=Effects(aliases=("self", "tensors")),
    )
    def at_least_rank(aten: Aten, given: Tensor | list[Tensor]) -> Any:
        if isinstance(given, list):
            return [at_least(aten, x, rank) for x in given]
        return at_least(aten, given, rank)


for _rank in (1, 2, 3):
    _define_at_least(_rank)


@op("aten::view_as_real(Tensor(a) self) -> Tensor(a)")
def view_as_real(x: Tensor) -> Tensor:
    require(is_complex(x.dtype), "view_as_real is only supported for complex tensors")
    return x[..., None].view(x.real.dtype)


@op("aten::view_as_complex(Tensor(a) self) -> Tensor(a)", effects=VIEWS_IF_IT_CAN)
def view_as_complex(x: Tensor) -> Tensor:
    require(x.dtype in (FLOAT32, FLOAT64), "view_as_complex needs a float32 or float64 tensor")
    require(x.shape[-1:] == (2,), "Tensor must have a last dimension of size 2")
    pairs = x if x.strides[-1] == x.itemsize else x.copy()
    return pairs.view(COMPLEX64 if x.dtype == FLOAT32 else COMPLEX128)[..., 0]
