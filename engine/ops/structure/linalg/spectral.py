"""Singular values and eigenvalues, and what rests on them: rank, pseudoinverse, least squares."""

from typing import Any

import numpy as np

from ....ir.dtypes import COMPLEX64, INT64, Tensor
from ....ir.operators import Effects
from ...checks import check_allocation, require
from ...layouts import column_major
from ...promotion import promote_types
from ...registry import op
from .matrices import (
    Pair,
    Triple,
    adjoint,
    check_matrices,
    check_square,
    check_system,
    holds_vectors,
    identity_like,
)

Tolerance = Tensor | float | None


def _check_finite(a: Tensor) -> None:
    """LAPACK can loop for ever on these."""
    require(np.isfinite(a).all(), "the input matrix contains non-finite values")


@op(
    "aten::linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None)"
    " -> (Tensor U, Tensor S, Tensor Vh)",
    layout=column_major,
)
def svd(a: Tensor, full_matrices: bool, driver: str | None = None) -> Triple:
    check_matrices(a)
    _check_finite(a)
    if full_matrices:
        check_allocation((*a.shape[:-2], *[max(a.shape[-2:])] * 2), a.dtype)
    u, values, vh = np.linalg.svd(a, full_matrices)
    return u, values, vh


@op("aten::linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor", out=True)
def singular_values(a: Tensor, driver: str | None = None) -> Tensor:
    check_matrices(a)
    _check_finite(a)
    return np.linalg.svdvals(a)


@op(
    "aten::svd(Tensor self, bool some=True, bool compute_uv=True)"
    " -> (Tensor U, Tensor S, Tensor V)",
    layout=column_major,
)
def old_svd(a: Tensor, some: bool, compute_uv: bool) -> Triple:
    if compute_uv:
        u, values, vh = svd(a, full_matrices=not some)
        return u, values, adjoint(vh)
    values = singular_values(a)
    u, v = (0 * identity_like(a, size, size) for size in a.shape[-2:])
    return u, values, v


def _triangle(uplo: str) -> Any:
    require(uplo.upper() in ("L", "U"), f"Expected UPLO argument to be 'L' or 'U', but got {uplo}")
    return uplo.upper()


@op(
    'aten::linalg_eigh(Tensor self, str UPLO="L") -> (Tensor eigenvalues, Tensor eigenvectors)',
    layout=column_major,
)
def eigh(a: Tensor, uplo: str = "L") -> Pair:
    check_square(a)
    values, vectors = np.linalg.eigh(a, _triangle(uplo))
    return values, vectors


@op('aten::linalg_eigvalsh(Tensor self, str UPLO="L") -> Tensor', out=True)
def eigvalsh(a: Tensor, uplo: str = "L") -> Tensor:
    check_square(a)
    return np.linalg.eigvalsh(a, _triangle(uplo))


@op(
    "aten::linalg_eig(Tensor self) -> (Tensor eigenvalues, Tensor eigenvectors)",
    layout=column_major,
)
def eig(a: Tensor) -> Pair:
    check_square(a)
    values, vectors = np.linalg.eig(a)
    dtype = promote_types(a.dtype, COMPLEX64)
    return values.astype(dtype), vectors.astype(dtype)


@op("aten::linalg_eigvals(Tensor self) -> Tensor", out=True)
def eigvals(a: Tensor) -> Tensor:
    check_square(a)
    return np.linalg.eigvals(a).astype(promote_types(a.dtype, COMPLEX64))


def _is_significant(a: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    """Which singular values or eigenvalues of `a` count as other than zero."""
    absolute = np.asarray(0.0 if atol is None else atol)
    if rtol is None:
        rtol = np.where(absolute > 0, 0, np.finfo(a.dtype).eps * max(a.shape[-2:]))
    magnitudes = abs(values)
    threshold = np.maximum(absolute, rtol * magnitudes.max(-1, initial=0))
    return np.asarray(magnitudes > threshold[..., None])


def _schemas_with_tolerances(name: str, first: str) -> tuple[str, str]:
    return (
        f"aten::{name}.atol_rtol_tensor(Tensor {first}, *, Tensor? atol=None, Tensor? rtol=None, "
        "bool hermitian=False) -> Tensor",
        f"aten::{name}.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, "
        "bool hermitian=False) -> Tensor",
    )


@op(*_schemas_with_tolerances("linalg_matrix_rank", "input"))
def rank(a: Tensor, atol: Tolerance, rtol: Tolerance, hermitian: bool) -> Tensor:
    values = eigvalsh(a) if hermitian else singular_values(a)
    return np.asarray(_is_significant(a, values, atol, rtol).sum(-1))


@op(
    "aten::linalg_matrix_rank(Tensor self, float tol, bool hermitian=False) -> Tensor",
    "aten::linalg_matrix_rank.tol_tensor(Tensor input, Tensor tol, bool hermitian=False) -> Tensor",
)
def rank_above(a: Tensor, tol: Tolerance, hermitian: bool) -> Tensor:
    return rank(a, tol, 0.0, hermitian)


@op(*_schemas_with_tolerances("linalg_pinv", "self"))
def pinv(a: Tensor, atol: Tolerance, rtol: Tolerance, hermitian: bool) -> Tensor:
    if hermitian:
        values, u = eigh(a)
        vh = adjoint(u)
    else:
        u, values, vh = svd(a, full_matrices=False)
    inverted = np.where(_is_significant(a, values, atol, rtol), 1 / values, 0)
    return np.asarray(adjoint(vh) * inverted[..., None, :] @ adjoint(u))


@op(
    "aten::linalg_pinv(Tensor self, float rcond, bool hermitian=False) -> Tensor",
    "aten::linalg_pinv.rcond_tensor(Tensor self, Tensor rcond, bool hermitian=False) -> Tensor",
    "aten::pinverse(Tensor self, float rcond=1e-15) -> Tensor",
)
def pinv_above(a: Tensor, rcond: Tolerance, hermitian: bool = False) -> Tensor:
    return pinv(a, 0.0, rcond, hermitian)


@op(
    "aten::linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None)"
    " -> (Tensor solution, Tensor residuals, Tensor rank, Tensor singular_values)",
    effects=Effects(data_dependent_shape=True),
    layout=column_major,
)
def lstsq(
    a: Tensor, b: Tensor, rcond: float | None, driver: str | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The LAPACK driver decides only which of the last three results are left empty."""
    driver = (driver or "gelsy").lower()
    require(driver in ("gels", "gelsy", "gelsd", "gelss"), f"unknown driver {driver!r}")
    is_vectors = holds_vectors(a, b)
    b = b[..., None] if is_vectors else b
    check_system(a, b)
    a = np.broadcast_to(a, (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:]))
    rtol = 0.0 if driver == "gels" else rcond
    solution, values = pinv_above(a, rtol) @ b, singular_values(a)
    ranks = np.asarray(_is_significant(a, values, None, rtol).sum(-1))
    rows, columns = a.shape[-2:]
    has_residuals = rows > columns and driver != "gelsy" and (ranks == columns).all()
    return (
        solution[..., 0] if is_vectors else solution,
        (abs(a @ solution - b) ** 2).sum(-2) if has_residuals else np.empty(0, values.dtype),
        np.empty(0, INT64) if driver == "gels" else ranks,
        values if driver in ("gelsd", "gelss") else np.empty(0, values.dtype),
    )
