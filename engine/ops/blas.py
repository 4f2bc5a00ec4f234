"""Keeping products off a path of NumPy's BLAS that is wrong on some CPUs."""

import numpy as np

from ..ir.dtypes import FLOAT32, Tensor


def multiplied(a: Tensor, b: Tensor) -> Tensor:
    product: Tensor = np.matmul(*apart(a, b))
    return product


def apart(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The factors of a product, with the smaller one copied if they may share memory.

    NumPy gives a float32 `x @ x.T` to `ssyrk`. In the OpenBLAS of NumPy 2.4, that is wrong on arm64
    with SME: https://github.com/numpy/numpy/issues/31776.
    """
    if not np.may_share_memory(a, b) or a.dtype != FLOAT32:
        return a, b
    return (_copied(a), b) if a.size <= b.size else (a, _copied(b))


def _copied(x: Tensor) -> Tensor:
    """A batch that repeats one matrix still does."""
    once = tuple(slice(None if stride else 1) for stride in x.strides[:-2])
    return np.broadcast_to(x[once].copy("K"), x.shape)
