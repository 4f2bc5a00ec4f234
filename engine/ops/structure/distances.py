"""Distances between the rows of matrices."""

import numpy as np

from ...ir.dtypes import FLOAT64, Tensor, is_floating
from ..checks import check_allocation, check_min_rank, check_same_dtype, require
from ..registry import op

_ALWAYS_BY_PRODUCT, _NEVER_BY_PRODUCT = 1, 2
_ROWS_WORTH_A_PRODUCT = 25
_DIFFERENCES_AT_ONCE = 1 << 20


def _euclidean_by_product(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.astype(FLOAT64), b.astype(FLOAT64)  # the subtraction cancels most of the digits
    squares = (a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :] - 2 * (a @ b.mT)
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


@op(
    "aten::cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor",
    "aten::_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor",
)
def cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    check_min_rank(2, a, b)
    check_same_dtype(a, b)
    require(is_floating(a.dtype), "distances need floating-point tensors")
    require(a.shape[-1] == b.shape[-1], "X1 and X2 must have the same number of columns")
    require(p >= 0, "distances need a non-negative p")
    rows, columns = a.shape[-2], b.shape[-2]
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns)
    check_allocation(shape, FLOAT64)
    is_worth_it = compute_mode == _ALWAYS_BY_PRODUCT or max(rows, columns) > _ROWS_WORTH_A_PRODUCT
    if p == 2 and is_worth_it and compute_mode != _NEVER_BY_PRODUCT:
        return _euclidean_by_product(a, b).astype(a.dtype)
    result = np.zeros(shape, a.dtype)
    if result.size and a.size:
        step = max(_DIFFERENCES_AT_ONCE * rows // (result.size * a.shape[-1]), 1)
        for start in range(0, rows, step):
            differences = a[..., start : start + step, None, :] - b[..., None, :, :]
            result[..., start : start + step, :] = np.linalg.norm(differences, p, axis=-1)
    return result
