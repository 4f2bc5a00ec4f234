"""The QR factorisation and Householder reflections."""

import numpy as np

from ....ir.dtypes import Tensor
from ...checks import check_allocation, check_same_dtype, require
from ...layouts import column_major
from ...registry import op
from .matrices import Pair, adjoint, check_matrices, identity_like


@op('aten::linalg_qr(Tensor A, str mode="reduced") -> (Tensor Q, Tensor R)', layout=column_major)
def qr(a: Tensor, mode: str) -> Pair:
    check_matrices(a)
    require(mode in ("reduced", "complete", "r"), f"qr received unrecognized mode {mode!r}")
    if mode == "r":
        return np.empty(0, a.dtype), np.asarray(np.linalg.qr(a, "r"))
    if mode == "complete":
        check_allocation((*a.shape[:-1], a.shape[-2]), a.dtype)
    q, r = np.linalg.qr(a, "complete" if mode == "complete" else "reduced")
    return q, r


@op("aten::qr(Tensor self, bool some=True) -> (Tensor Q, Tensor R)", layout=column_major)
def old_qr(a: Tensor, some: bool) -> Pair:
    return qr(a, "reduced" if some else "complete")


@op("aten::geqrf(Tensor self) -> (Tensor a, Tensor tau)", layout=column_major)
def reflectors_of(a: Tensor) -> Pair:
    check_matrices(a)
    reflectors, scales = np.linalg.qr(a, "raw")
    return reflectors.mT, scales


def _reflect(reflectors: Tensor, scales: Tensor, x: Tensor, by_adjoint: bool = False) -> Tensor:
    """`Q @ x`, for the `Q` that `geqrf` gave as reflectors and scales."""
    check_matrices(reflectors)
    check_same_dtype(reflectors, scales, x)
    require(scales.shape[-1] <= reflectors.shape[-1], "tau is longer than there are reflectors")
    require(x.shape[-2] == reflectors.shape[-2], "the reflectors do not fit the other matrix")
    result, steps = x.copy(), range(scales.shape[-1])
    for at in steps if by_adjoint else reversed(steps):
        normal, scale = reflectors[..., at:, at, None].copy(), scales[..., at, None, None]
        normal[..., 0, :] = 1
        projection = normal * (adjoint(normal) @ result[..., at:, :])
        result[..., at:, :] -= (scale.conj() if by_adjoint else scale) * projection
    return result


@op(
    "aten::linalg_householder_product(Tensor input, Tensor tau) -> Tensor",
    "aten::orgqr(Tensor self, Tensor input2) -> Tensor",
    out=True,
    layout=column_major,
)
def householder_product(reflectors: Tensor, scales: Tensor) -> Tensor:
    check_matrices(reflectors)
    rows, columns = reflectors.shape[-2:]
    require(rows >= columns, "input.shape[-2] must be greater than or equal to input.shape[-1]")
    return _reflect(reflectors, scales, identity_like(reflectors, rows, columns))


@op(
    "aten::ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False)"
    " -> Tensor",
    out=True,
    layout=column_major,
)
def ormqr(reflectors: Tensor, scales: Tensor, x: Tensor, left: bool, transpose: bool) -> Tensor:
    if left:
        return _reflect(reflectors, scales, x, transpose)
    return adjoint(_reflect(reflectors, scales, adjoint(x), not transpose))
