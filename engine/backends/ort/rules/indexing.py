"""Lookups by a tensor of indexes. One that is out of range fails the run, and NumPy reports it."""

from typing import Any

from ....ir.dtypes import INT32, INT64
from ..builder import OnnxBuilder, Operand
from ..sizes import Size, broadcast_shapes, product, require
from ..table import lowers
from ..tensors import concat, permute, require_dtype, reshape, take, where


def _indexes(index: Operand) -> Operand:
    require_dtype(index.dtype, (INT64, INT32))
    return index.to(INT64)


def _without_wrapping(index: Operand, size: Size) -> Operand:
    """ONNX counts a negative index from the end; here torch raises. So push it out of range."""
    index = _indexes(index)
    if index.is_constant and (index.value() >= 0).all():
        return index
    return where(index < 0, size, index, INT64)


@lowers("aten::embedding")
def embedding(onnx: OnnxBuilder, table: Operand, ids: Operand, *training_options: Any) -> Operand:
    return take(table, 0, _without_wrapping(ids, table.shape[0]))


@lowers("aten::index_select")
def index_select(onnx: OnnxBuilder, x: Operand, dim: int, index: Operand) -> Operand:
    axis = x.axis(dim)
    vector = reshape(index, [product(index.shape)])
    return take(x, axis, _without_wrapping(vector, x.shape[axis]))


@lowers("aten::gather")
def gather(onnx: OnnxBuilder, x: Operand, dim: int, index: Operand, sparse_grad: bool) -> Operand:
    axis = x.axis(dim)
    require(index.rank == x.rank, "ranks differ")
    for other in set(range(x.rank)) - {axis}:
        require(index.shape[other] <= x.shape[other], "the index is larger than the tensor")
    checked = _without_wrapping(index, x.shape[axis])
    return onnx.emit("GatherElements", x, checked, shape=index.shape, axis=axis)


@lowers("aten::index")
def subscript(onnx: OnnxBuilder, x: Operand, indexes: list[Operand | None]) -> Operand:
    given = {axis: _indexes(index) for axis, index in enumerate(indexes) if index is not None}
    require(len(given) > 0, "there is no index")
    axes, first = list(given), min(given)
    if len(given) == 1:
        return take(x, first, given[first])

    shape = broadcast_shapes(*(index.shape for index in given.values()))
    columns = [reshape(index.expand(shape), (*shape, 1)) for index in given.values()]
    x = permute(x, axes + [axis for axis in range(x.rank) if axis not in given])
    coordinates = concat(columns, len(shape))
    found = onnx.emit("GatherND", x, coordinates, shape=shape + x.shape[len(axes) :])
    if axes != list(range(first, first + len(axes))):
        return found
    # Indexes that stand side by side leave their result where they stood.
    order, rank = list(range(found.rank)), len(shape)
    return permute(found, order[rank : rank + first] + order[:rank] + order[rank + first :])
