"""What is left of an in-place operator once mutation removal has made it pure."""

from typing import Any

from ..ir.dtypes import Tensor
from .laying_out import in_order
from .layouts import like_first
from .registry import check_storable, op


@op("prim::AsInPlace(Tensor(a) result, Tensor target) -> Tensor(a)")
def as_in_place(result: Tensor, target: Tensor) -> Tensor:
    """`result` as `target` would hold it, had it been written there."""
    check_storable(result, target)
    stored = result.astype(target.dtype, copy=False)
    if stored.flags.c_contiguous and target.flags.c_contiguous:
        return stored
    return in_order(stored, like_first(target.shape, [target]))


@op("prim::WithItem(t[] items, int index, t item) -> t[]")
def with_item(items: list[Any], index: int, item: Any) -> list[Any]:
    edited = list(items)
    edited[index] = item
    return edited
