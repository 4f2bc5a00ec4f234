"""The steps between a tensor and a view of it, for when one of the two is written in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..ir.dtypes import Tensor
from ..prims.indexing import Scatter, gather
from ..prims.term import Term
from ..prims.views import reshape


def places_in(base: Tensor, view: Tensor) -> Tensor:
    """For each element of `view`, its place in `base.flatten()`."""
    low, high = byte_bounds(base)
    table = np.arange((high - low) // base.itemsize)

    def window(x: Tensor) -> Tensor:
        scale = table.itemsize // x.itemsize
        strides = [stride * scale for stride in x.strides]
        return np.ndarray(x.shape, table.dtype, table, (x.ctypes.data - low) * scale, strides)

    if not base.flags.c_contiguous:
        window(base)[...] = np.arange(base.size).reshape(base.shape)
    return window(view)


def read(arguments: Sequence[Any]) -> list[Term]:
    base, places = arguments
    return [gather(reshape(base, [base.numel]), places)]


def overwrite(arguments: Sequence[Any]) -> list[Term]:
    base, part, places = arguments
    return [reshape(Scatter(None)(reshape(base, [base.numel]), part, places), base.shape)]
