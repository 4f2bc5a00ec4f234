"""What is left of an in-place operator once mutation removal has made it pure."""

from typing import Any

from ..ir.dtypes import Tensor
from .registry import check_storable, op


@op("prim::AsInPlace(Tensor(a) result, Tensor target) -> Tensor(a)")
def as_in_place(result: Tensor, target: Tensor) -> Tensor:
    """`result` as `target` would hold it, had it been written there."""
    check_storable(result, target)
    return result.astype(target.dtype, copy=False)


@op("prim::WithItem(t[] items, int index, t item) -> t[]")
def with_item(items: list[Any], index: int, item: Any) -> list[Any]:
    edited = list(items)
    edited[index] = item
    return edited
