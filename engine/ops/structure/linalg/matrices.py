"""What the linear algebra operators ask of their arguments."""

import numpy as np

from ....errors import ExecutionError
from ....ir.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT32, Tensor
from ...checks import check_allocation, check_min_rank, check_same_dtype, require

Pair = tuple[Tensor, Tensor]
Triple = tuple[Tensor, Tensor, Tensor]


def check_matrices(a: Tensor) -> None:
    check_min_rank(2, a)
    check_allocation(a.shape[-2:], a.dtype)  # an empty batch can claim matrices of any size
    if a.dtype not in (FLOAT32, FLOAT64, COMPLEX64, COMPLEX128):
        raise ExecutionError(f"expected a float32, float64 or complex tensor, but got {a.dtype}")


def check_square(a: Tensor) -> None:
    check_matrices(a)
    rows, columns = a.shape[-2:]
    require(rows == columns, f"expected square matrices, but they are {rows} by {columns}")


def check_system(a: Tensor, b: Tensor) -> None:
    """For `a @ x = b`."""
    check_matrices(a)
    check_matrices(b)
    check_same_dtype(a, b)
    require(a.shape[-2] == b.shape[-2], f"incompatible shapes {a.shape} and {b.shape} of A and B")
    check_allocation(solution_shape(a, b), a.dtype)


def solution_shape(a: Tensor, b: Tensor) -> tuple[int, ...]:
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1], b.shape[-1])


def holds_vectors(a: Tensor, b: Tensor) -> bool:
    """Whether torch reads the right-hand side `b` as vectors and not as matrices."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def adjoint(a: Tensor) -> Tensor:
    return a.conj().mT


def diagonals(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1)


def identity_like(a: Tensor, rows: int, columns: int) -> Tensor:
    shape = (*a.shape[:-2], rows, columns)
    check_allocation(shape, a.dtype)
    return np.broadcast_to(np.eye(rows, columns, dtype=a.dtype), shape).copy()


def first_failure(has_failed: Tensor) -> Tensor:
    """LAPACK's `info`: for each matrix, the first step that failed, counting from 1, or else 0."""
    steps = has_failed.shape[-1]
    passed = np.logical_and.accumulate(~has_failed, -1).sum(-1)
    return np.where(passed < steps, passed + 1, 0).astype(INT32)
