"""The LU factorisation, and what rests on it: inverses, determinants and square systems."""

import math

import numpy as np

from ....ir.dtypes import INT32, Tensor
from ...checks import require, wrap_dims
from ...layouts import column_major
from ...registry import op
from .matrices import (
    Pair,
    Triple,
    adjoint,
    check_matrices,
    check_square,
    check_system,
    diagonals,
    first_failure,
    holds_vectors,
    identity_like,
)
from .triangular import solve_triangular

_SINGULAR = "the input matrix is singular"


def _flat_batch(x: Tensor, item_rank: int) -> Tensor:
    batch_rank = x.ndim - item_rank
    return x.reshape(math.prod(x.shape[:batch_rank]), *x.shape[batch_rank:])


def _swap_rows(batch: Tensor, row: int, others: Tensor) -> None:
    each = np.arange(len(batch))
    batch[each, row], batch[each, others] = batch[each, others], batch[each, row]


@op(
    "aten::linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False)"
    " -> (Tensor LU, Tensor pivots, Tensor info)",
    "aten::_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True)"
    " -> (Tensor LU, Tensor pivots, Tensor info)",
    layout=column_major,
)
def factor_with_info(a: Tensor, pivot: bool = True, check_errors: bool = False) -> Triple:
    check_matrices(a)
    require(pivot, "LU without pivoting is not implemented on the CPU")
    steps = min(a.shape[-2:])
    packed, pivots = a.copy(), np.empty((*a.shape[:-2], steps), INT32)
    batch = _flat_batch(packed, 2)
    for at in range(steps):
        candidates = batch[:, at:, at]
        largest = at + (abs(candidates.real) + abs(candidates.imag)).argmax(-1)
        _flat_batch(pivots, 1)[:, at] = largest + 1
        _swap_rows(batch, at, largest)
        divisor, multipliers = batch[:, at, at, None], batch[:, at + 1 :, at]
        multipliers /= np.where(divisor == 0, 1, divisor)
        batch[:, at + 1 :, at + 1 :] -= multipliers[:, :, None] * batch[:, at, None, at + 1 :]
    info = first_failure(diagonals(packed) == 0)
    require(not (check_errors and info.any()), _SINGULAR)
    return packed, pivots, info


@op(
    "aten::linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
    layout=column_major,
)
def factor(a: Tensor, pivot: bool) -> Pair:
    return factor_with_info(a, pivot, check_errors=True)[:2]


def _permutation(packed: Tensor, pivots: Tensor) -> Tensor:
    rows = packed.shape[-2]
    require(pivots.dtype == INT32, "pivots must be an int32 tensor")
    require(((pivots > 0) & (pivots <= rows)).all(), f"pivots must be between 1 and {rows}")
    swapped = identity_like(packed, rows, rows)
    for at, others in enumerate(_flat_batch(pivots, 1).T):
        _swap_rows(_flat_batch(swapped, 2), at, others - 1)
    return swapped.mT


@op(
    "aten::lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, "
    "bool unpack_pivots=True) -> (Tensor P, Tensor L, Tensor U)"
)
def unpack(packed: Tensor, pivots: Tensor, unpack_data: bool, unpack_pivots: bool) -> Triple:
    check_matrices(packed)
    permutation = _permutation(packed, pivots) if unpack_pivots else np.empty(0, packed.dtype)
    if not unpack_data:
        return permutation, np.empty(0, packed.dtype), np.empty(0, packed.dtype)
    rows, steps = packed.shape[-2], min(packed.shape[-2:])
    lower = np.tril(packed[..., :steps], -1) + identity_like(packed, rows, steps)
    return permutation, lower, np.triu(packed[..., :steps, :])


@op("aten::linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)")
def lu(a: Tensor, pivot: bool) -> Triple:
    packed, pivots, _ = factor_with_info(a, pivot)
    return unpack(packed, pivots, unpack_data=True, unpack_pivots=True)


@op(
    "aten::linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, "
    "bool adjoint=False) -> Tensor",
    out=True,
    layout=column_major,
)
def solve_factored(
    packed: Tensor, pivots: Tensor, b: Tensor, left: bool = True, of_adjoint: bool = False
) -> Tensor:
    if not left:
        return adjoint(solve_factored(packed, pivots, adjoint(b), True, not of_adjoint))
    check_system(packed, b)
    permutation = _permutation(packed, pivots)
    if of_adjoint:
        x = solve_triangular(adjoint(packed), b, upper=False)
        return permutation @ solve_triangular(adjoint(packed), x, upper=True, unitriangular=True)
    x = solve_triangular(packed, permutation.mT @ b, upper=False, unitriangular=True)
    return solve_triangular(packed, x, upper=True)


@op(
    "aten::lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor",
    out=True,
    layout=column_major,
)
def lu_solve(b: Tensor, packed: Tensor, pivots: Tensor) -> Tensor:
    return solve_factored(packed, pivots, b)


def _solve_matrices(a: Tensor, b: Tensor) -> Pair:
    check_system(a, b)
    try:
        return np.linalg.solve(a, b), np.zeros(a.shape[:-2], INT32)
    except np.linalg.LinAlgError:  # NumPy says neither which matrix nor what the others gave
        packed, pivots, info = factor_with_info(a)
        return solve_factored(packed, pivots, b), info


@op(
    "aten::linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False)"
    " -> (Tensor result, Tensor info)",
    layout=column_major,
)
def solve_with_info(a: Tensor, b: Tensor, left: bool, check_errors: bool) -> Pair:
    check_square(a)
    if not left:
        x, info = _solve_matrices(a.mT, b.mT)
        x = x.mT
    elif holds_vectors(a, b):
        x, info = _solve_matrices(a, b[..., None])
        x = x[..., 0]
    else:
        x, info = _solve_matrices(a, b)
    require(not (check_errors and info.any()), _SINGULAR)
    return x, info


@op(
    "aten::linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor",
    out=True,
    layout=column_major,
)
def solve(a: Tensor, b: Tensor, left: bool = True) -> Tensor:
    return solve_with_info(a, b, left, check_errors=True)[0]


@op(
    "aten::linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
    layout=column_major,
)
def inverse_with_info(a: Tensor, check_errors: bool) -> Pair:
    check_square(a)
    return solve_with_info(a, identity_like(a, *a.shape[-2:]), True, check_errors)


@op(
    "aten::linalg_inv(Tensor A) -> Tensor",
    "aten::inverse(Tensor self) -> Tensor",
    out=True,
    layout=column_major,
)
def inverse(a: Tensor) -> Tensor:
    return inverse_with_info(a, check_errors=True)[0]


@op("aten::linalg_tensorinv(Tensor self, int ind=2) -> Tensor", out=True, layout=None)
def tensor_inverse(x: Tensor, ind: int) -> Tensor:
    require(ind > 0, f"Expected a strictly positive integer for 'ind', but got {ind}")
    rows, columns = x.shape[:ind], x.shape[ind:]
    return inverse(x.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


@op("aten::linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None) -> Tensor", out=True)
def tensor_solve(a: Tensor, b: Tensor, dims: list[int] | None) -> Tensor:
    if dims:
        a = np.moveaxis(a, wrap_dims(dims, a.ndim), range(-len(dims), 0))
    shape = a.shape[b.ndim :]
    return solve(a.reshape(b.size, math.prod(shape)), b.reshape(-1)).reshape(shape)


@op("aten::linalg_det(Tensor A) -> Tensor", "aten::det(Tensor self) -> Tensor")
def det(a: Tensor) -> Tensor:
    check_square(a)
    return np.asarray(np.linalg.det(a))


@op(
    "aten::linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)",
    "aten::slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)",
)
def slogdet(a: Tensor) -> Pair:
    check_square(a)
    sign, log_magnitude = np.linalg.slogdet(a)
    return np.asarray(sign), np.asarray(log_magnitude)


@op("aten::logdet(Tensor self) -> Tensor")
def logdet(a: Tensor) -> Tensor:
    sign, log_magnitude = slogdet(a)
    return np.asarray(np.log(sign) + log_magnitude)
