"""Holds a kernel's results to its operator's layout, whatever order NumPy chose."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..ir.dtypes import Tensor
from ..ir.operators import Kernel, Layout, Order
from .layouts import Geometry, contiguous, dense_strides, elementwise, like_first


def laying_out(kernel: Kernel, layout: Layout) -> Kernel:
    """The first two forms spare the usual call, on contiguous tensors, the rule's cost."""

    def contiguously(*args: Any) -> Any:
        result = kernel(*args)
        if type(result) is np.ndarray and result.flags.c_contiguous:
            return result
        return laid_out(result, layout, args)

    def like_operands(*args: Any) -> Any:
        result = kernel(*args)
        if type(result) is np.ndarray and result.flags.c_contiguous:
            for operand in args:
                if type(operand) is np.ndarray and not operand.flags.c_contiguous:
                    break
            else:
                return result
        return laid_out(result, layout, args)

    if layout is contiguous:
        return contiguously
    if layout in (elementwise, like_first):
        return like_operands
    return lambda *args: laid_out(kernel(*args), layout, args)


def laid_out(result: Any, layout: Layout, args: Any) -> Any:
    if isinstance(result, list | tuple):
        return type(result)(laid_out(item, layout, args) for item in result)
    if not isinstance(result, np.ndarray) or not result.size:
        return result
    items = [item for arg in args for item in (arg if type(arg) is list else (arg,))]
    operands = tuple([(x.shape, x.strides) for x in items if isinstance(x, np.ndarray)])
    order, strides = _apply(layout, result.shape, result.itemsize, operands)
    return result if result.strides == strides else in_order(result, order)


@lru_cache(maxsize=4096)
def _apply(
    layout: Layout, sizes: tuple[int, ...], itemsize: int, operands: tuple[Any, ...]
) -> tuple[Order, tuple[int, ...]]:
    order = layout(sizes, [Geometry(*operand) for operand in operands])
    return order, tuple(step * itemsize for step in dense_strides(sizes, order))


def in_order(tensor: Tensor, order: Order) -> Tensor:
    """Dense, with its axes in that order. It is copied only if elements have to move."""
    moved = tensor.transpose(order)
    packed = moved.ravel().reshape(moved.shape)
    return packed.transpose(sorted(range(len(order)), key=order.__getitem__))
