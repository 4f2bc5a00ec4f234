"""Keeping products off a path of NumPy's BLAS that is wrong on some CPUs."""

import numpy as np

from ..ir.dtypes import Tensor


def apart(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The factors of a product, with the smaller one copied if they may share memory.

    NumPy gives `x @ x.T` to `ssyrk`. On arm64 with SME, such as Apple's M4, the OpenBLAS of NumPy
    2.4 lets that read the uninitialised result.
    """
    if not np.may_share_memory(a, b):
        return a, b
    return (a.copy("K"), b) if a.size <= b.size else (a, b.copy("K"))
