"""Triangular systems and the Cholesky factorisation."""

import numpy as np

from ....ir.dtypes import Tensor
from ...checks import require
from ...layouts import column_major
from ...registry import op
from .matrices import (
    Pair,
    adjoint,
    check_square,
    check_system,
    diagonals,
    first_failure,
    identity_like,
    solution_shape,
)


@op(
    "aten::linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, "
    "bool unitriangular=False) -> Tensor",
    out=True,
    layout=column_major,
)
def solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT
    check_square(a)
    check_system(a, b)
    x = np.broadcast_to(b, solution_shape(a, b)).copy()
    rows = range(a.shape[-1])
    for at in reversed(rows) if upper else rows:
        row, solved = slice(at, at + 1), slice(at + 1, None) if upper else slice(at)
        x[..., row, :] -= a[..., row, solved] @ x[..., solved, :]
        if not unitriangular:
            x[..., row, :] /= a[..., row, row]
    return x


@op(
    "aten::triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, "
    "bool unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)",
    layout=column_major,
)
def triangular_solve(b: Tensor, a: Tensor, upper: bool, transpose: bool, unit: bool) -> Pair:
    x = solve_triangular(a.mT if transpose else a, b, upper != transpose, unitriangular=unit)
    return x, np.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:])).copy()


def _cholesky_by_columns(a: Tensor) -> Tensor:
    """Unlike NumPy's, this carries on past a matrix that is not positive-definite."""
    lower = np.zeros_like(a)
    for at in range(a.shape[-1]):
        known = lower[..., at:, :at] @ adjoint(lower[..., at : at + 1, :at])
        column = a[..., at:, at] - known[..., 0]
        lower[..., at:, at] = column / np.sqrt(column[..., :1].real)
    return lower


@op(
    "aten::linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False)"
    " -> (Tensor L, Tensor info)",
    layout=column_major,
)
def cholesky_with_info(a: Tensor, upper: bool, check_errors: bool) -> Pair:
    check_square(a)
    source = adjoint(a) if upper else a
    try:
        lower = np.linalg.cholesky(source)
    except np.linalg.LinAlgError:
        lower = _cholesky_by_columns(source)
    info = first_failure(~(diagonals(lower).real > 0))
    require(not (check_errors and info.any()), "the input is not positive-definite")
    return adjoint(lower) if upper else lower, info


@op(
    "aten::linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor",
    "aten::cholesky(Tensor self, bool upper=False) -> Tensor",
    out=True,
    layout=column_major,
)
def cholesky(a: Tensor, upper: bool) -> Tensor:
    return cholesky_with_info(a, upper, check_errors=True)[0]


@op(
    "aten::cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor",
    out=True,
    layout=column_major,
)
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    lower = adjoint(factor) if upper else factor
    return solve_triangular(adjoint(lower), solve_triangular(lower, b, upper=False), upper=True)


@op(
    "aten::cholesky_inverse(Tensor self, bool upper=False) -> Tensor", out=True, layout=column_major
)
def cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    check_square(factor)
    require(diagonals(factor).all(), "a diagonal element is zero, so the matrix is singular")
    return cholesky_solve(identity_like(factor, *factor.shape[-2:]), factor, upper)
