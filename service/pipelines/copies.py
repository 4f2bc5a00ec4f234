"""A result may be a model's own weights, or a view of another result, and steps write in place."""

import asyncio
from typing import Any

import numpy as np

from ..values import map_leaves, size_in_bytes

_BULKY_BYTES = 4 << 20  # Past this, a copy takes milliseconds.


async def detached(value: Any) -> Any:
    """With tensors that nothing else can see."""
    if size_in_bytes(value) > _BULKY_BYTES:
        return await asyncio.to_thread(map_leaves, _copied, value)
    return map_leaves(_copied, value)


def _copied(leaf: Any) -> Any:
    return leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf
