"""A pure stand-in for a list that a loop fills, so that a backend can take the whole loop.

The items form a chain of pairs that begins with None.
"""

from typing import Any

from ..ir.dtypes import Tensor
from ..ir.operators import Effects
from .dispatch import aten
from .registry import op


@op(
    "prim::Collect(Any collected, Tensor item) -> Any",
    effects=Effects(aliases=("collected", "item")),
)
def collect(collected: Any, item: Tensor) -> Any:
    return collected, item


@op("prim::StackCollected(Any collected, int dim, int count) -> Tensor")
def stack_collected(collected: Any, dim: int, count: int) -> Any:
    """`count` repeats the loop's trip count, from which a backend learns the result's size."""
    items = []
    while collected is not None:
        collected, item = collected
        items.append(item)
    return aten.stack(items[::-1], dim)
