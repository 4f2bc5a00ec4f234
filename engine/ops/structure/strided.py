"""Views that are made by choosing strides: broadcasts, windows, diagonals and `as_strided`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from ...ir.operators import Effects
from ..checks import check_allocation, check_min_rank, require, wrap_dim, wrap_dims
from ..dispatch import Aten
from ..registry import composite, op
from .views import sizes_of

_VIEWS_TENSORS = Effects(aliases=("tensors",))


def restrided(x: Tensor, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """A view from the first element of `x`. Unlike NumPy's broadcasts, it can be written to."""
    check_allocation(shape, x.dtype)  # the first operator to use the view allocates this much
    if x.flags.c_contiguous and x.size:
        return np.ndarray(shape, x.dtype, x, 0, strides)
    return stride_tricks.as_strided(x, shape, strides)


@op("aten::expand(Tensor(a) self, int[] size, *, bool implicit=False) -> Tensor(a)")
def expand(x: Tensor, size: Sequence[int], implicit: bool = False) -> Tensor:
    added = len(size) - x.ndim
    if added < 0 or min(size[:added], default=0) < 0:
        raise ExecutionError(f"cannot expand a tensor of shape {list(x.shape)} to {list(size)}")
    shape, strides = list(size), [0] * len(size)
    for dim, (have, stride) in enumerate(zip(x.shape, x.strides, strict=True), added):
        if size[dim] in (have, -1):
            shape[dim], strides[dim] = have, stride
        elif have != 1 or size[dim] < 0:
            raise ExecutionError(
                f"The expanded size of the tensor ({size[dim]}) must match the existing size "
                f"({have}) at non-singleton dimension {dim}"
            )
    return restrided(x, shape, strides)


@composite("aten::broadcast_to(Tensor(a) self, int[] size) -> Tensor(a)")
def broadcast_to(aten: Aten, x: Tensor, size: list[int]) -> Any:
    return aten.expand(x, size)


@composite("aten::expand_as(Tensor(a) self, Tensor other) -> Tensor(a)")
def expand_as(aten: Aten, x: Tensor, other: Tensor) -> Any:
    return aten.expand(x, sizes_of(aten, other))


@composite("aten::broadcast_tensors(Tensor[] tensors) -> Tensor[]", effects=_VIEWS_TENSORS)
def broadcast_tensors(aten: Aten, tensors: list[Tensor]) -> list[Tensor]:
    shape = [1] * max((x.ndim for x in tensors), default=0)
    for x in tensors:  # `expand` refuses sizes that do not fit
        for axis, size in enumerate(x.shape, -x.ndim):
            if shape[axis] == 1:
                shape[axis] = size
    return [aten.expand(x, shape) for x in tensors]


@composite(
    "aten::meshgrid(Tensor[] tensors) -> Tensor[]",
    "aten::meshgrid.indexing(Tensor[] tensors, *, str indexing) -> Tensor[]",
    effects=_VIEWS_TENSORS,
)
def meshgrid(aten: Aten, tensors: list[Tensor], indexing: str = "ij") -> list[Tensor]:
    require(indexing in ("ij", "xy"), 'meshgrid: indexing must be one of "xy" or "ij"')
    require(len({x.dtype for x in tensors}) == 1, "meshgrid expects tensors of one dtype")
    require(all(x.ndim <= 1 for x in tensors), "meshgrid expects 0-D or 1-D tensors")
    order = list(range(len(tensors)))
    if indexing == "xy":
        order[:2] = reversed(order[:2])
    shape = [aten.size(tensors[at], 0) if tensors[at].ndim else 1 for at in order]
    lines = [
        aten.reshape(x, [size if dim == along else 1 for dim, size in enumerate(shape)])
        for x, along in zip(tensors, order, strict=True)
    ]
    return [aten.expand(line, shape) for line in lines]


@op("aten::unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)")
def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    dim = wrap_dim(dimension, x.ndim)
    length = x.shape[dim] if x.ndim else 1
    require(0 <= size <= length, f"cannot take windows of size {size} from {length} elements")
    require(step > 0, f"step is {step} but must be > 0")
    if not x.ndim:
        return x.reshape(1)[:size]
    shape, strides = [*x.shape, size], [*x.strides, x.strides[dim]]
    shape[dim] = (length - size) // step + 1
    strides[dim] *= min(step, length)
    return restrided(x, shape, strides)


@op("aten::diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)")
def diagonal(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    check_min_rank(2, x)
    view = x.diagonal(offset, *wrap_dims((dim1, dim2), x.ndim))
    if x.flags.writeable:
        view.flags.writeable = True
    return view


@composite(
    "aten::linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)"
)
def linalg_diagonal(aten: Aten, x: Tensor, offset: int, dim1: int, dim2: int) -> Any:
    return aten.diagonal(x, offset, dim1, dim2)


def _storage_of(x: Tensor) -> tuple[Tensor, int]:
    """All the memory that `x` is a view of, as a vector, and where in it `x` begins."""
    root = x
    link: object = x
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            root = link
    low, high = np.lib.array_utils.byte_bounds(root)
    require(min(root.strides, default=0) >= 0, "as_strided: negative strides are not supported")
    first_byte = root[(*(slice(1),) * root.ndim, None)].reshape(-1).view(np.uint8)
    memory = stride_tricks.as_strided(first_byte, (high - low if root.size else 0,), (1,))
    skipped, misalignment = divmod(x.ctypes.data - low, x.itemsize)
    count = max(memory.size - misalignment, 0) // x.itemsize
    storage = memory[misalignment : misalignment + count * x.itemsize].view(x.dtype)
    storage.flags.writeable &= x.flags.writeable
    return storage, skipped


@op(
    "aten::as_strided(Tensor(a) self, int[] size, int[] stride, int? storage_offset=None)"
    " -> Tensor(a)",
    effects=Effects(layout_sensitive=True),
)
def as_strided(x: Tensor, size: list[int], stride: list[int], storage_offset: int | None) -> Tensor:
    storage, own_offset = _storage_of(x)
    offset = own_offset if storage_offset is None else storage_offset
    require(len(size) == len(stride), "mismatch in length of strides and shape")
    require(min([offset, *size, *stride]) >= 0, "as_strided takes no negative size or stride")
    if 0 in size:
        return storage[:0].reshape(size)
    last = offset + sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    if last >= storage.size:
        raise ExecutionError(
            f"sizes {size}, strides {stride} and storage offset {offset} are out of bounds "
            f"for a storage of {storage.size} elements"
        )
    return restrided(storage[offset:], size, [step * x.itemsize for step in stride])
