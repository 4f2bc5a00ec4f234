"""Functions of matrices: norms, condition numbers, powers and the exponential."""

import math

import numpy as np

from ....errors import ExecutionError, UnsupportedOperatorError
from ....ir.dtypes import FLOAT64, INT64, Tensor, dtype_of_code, is_integral
from ...checks import check_allocation, check_min_rank, check_rank, require, widened, wrap_dims
from ...dispatch import aten
from ...promotion import math_type, promote_types
from ...registry import op
from ..products import matmul
from .lu import inverse, inverse_with_info
from .matrices import check_square, identity_like
from .spectral import singular_values

Order = float | str

_TAYLOR_TERMS = 18  # exact in float64 for a norm of at most 1
_NORM_OPTIONS = "bool keepdim=False, *, int? dtype=None"


def _norm_of_last_dims(a: Tensor, order: Order) -> Tensor:
    if order == "fro":
        return np.asarray(np.sqrt((abs(widened(a)) ** 2).sum((-2, -1))))
    if order == "nuc":
        return np.asarray(singular_values(a).sum(-1))
    if isinstance(order, str) or abs(order) not in (1, 2, math.inf):
        raise ExecutionError(f"a matrix norm of order {order} is not supported")
    summed = -2 if abs(order) == 1 else -1
    candidates = singular_values(a) if abs(order) == 2 else abs(widened(a)).sum(summed)
    return np.asarray(candidates.max(-1, initial=0) if order > 0 else candidates.min(-1))


@op(
    f"aten::linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2, -1], {_NORM_OPTIONS})"
    " -> Tensor",
    'aten::linalg_matrix_norm.str_ord(Tensor self, str ord="fro", int[] dim=[-2, -1], '
    f"{_NORM_OPTIONS}) -> Tensor",
    out=True,
)
def matrix_norm(
    x: Tensor, order: Order, dims: list[int], keepdim: bool = False, dtype: int | None = None
) -> Tensor:
    check_min_rank(2, x)
    wide = x.dtype if dtype is None else dtype_of_code(dtype)
    require(not is_integral(x.dtype), f"expected a floating point tensor, but got {x.dtype}")
    require(promote_types(x.dtype, wide) == wide, f"a norm cannot narrow {x.dtype} to {wide}")
    require(len(dims) == 2, f"a matrix norm needs two dimensions, but got {dims}")
    dims = wrap_dims(dims, x.ndim)
    a = np.moveaxis(x.astype(wide, copy=False), dims, (-2, -1))
    norms = _norm_of_last_dims(a, order).astype(a.real.dtype, order="C")
    return np.expand_dims(norms, dims) if keepdim else norms


@op(
    f"aten::linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, {_NORM_OPTIONS})"
    " -> Tensor",
    f"aten::linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, {_NORM_OPTIONS}) -> Tensor",
    out=True,
)
def norm(
    x: Tensor, order: Order | None, dims: list[int] | None, keepdim: bool, dtype: int | None
) -> Tensor:
    count = x.ndim if dims is None else len(dims)
    is_of_everything = order is None and dims is None
    require(count in (1, 2) or is_of_everything, f"expected 1 or 2 dimensions, but got {count}")
    if order is not None and (count == 2 or isinstance(order, str)):
        return matrix_norm(x, order, dims or [0, 1], keepdim, dtype)
    order = 2 if order is None else order
    result: Tensor = aten.linalg_vector_norm(x, order, dims, keepdim, dtype=dtype)
    return result


@op("aten::nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False) -> Tensor")
def nuclear_norms(x: Tensor, dims: list[int], keepdim: bool) -> Tensor:
    return matrix_norm(x, "nuc", dims, keepdim)


@op("aten::nuclear_norm(Tensor self, bool keepdim=False) -> Tensor")
def nuclear_norm(a: Tensor, keepdim: bool) -> Tensor:
    return nuclear_norms(a, [-2, -1], keepdim)


@op(
    "aten::linalg_cond(Tensor self, Scalar? p=None) -> Tensor",
    "aten::linalg_cond.p_str(Tensor self, str p) -> Tensor",
)
def condition_number(a: Tensor, order: Order | None) -> Tensor:
    check_min_rank(2, a)
    if not a.size:
        return np.zeros(a.shape[:-2], a.real.dtype)
    if order is None or order in (2, -2):
        values = singular_values(a)
        largest, smallest = values[..., 0], values[..., -1]
        return np.asarray(smallest / largest if order == -2 else largest / smallest)
    inverted, info = inverse_with_info(a, check_errors=False)
    inverted[info > 0] = 0
    product = _norm_of_last_dims(a, order) * _norm_of_last_dims(inverted, order)
    return np.where((info > 0) | np.isnan(product), np.inf, product)


@op(
    "aten::linalg_matrix_power(Tensor self, int n) -> Tensor",
    "aten::matrix_power(Tensor self, int n) -> Tensor",
    out=True,
)
def matrix_power(a: Tensor, n: int) -> Tensor:
    check_min_rank(2, a)
    require(a.shape[-1] == a.shape[-2], "matrix_power expects square matrices")
    if n == 0:
        return identity_like(a, *a.shape[-2:])
    base = inverse(a) if n < 0 else a
    result = base.copy()
    for bit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        if bit == "1":
            result = matmul(result, base)
    return result


@op("aten::linalg_matrix_exp(Tensor self) -> Tensor", "aten::matrix_exp(Tensor self) -> Tensor")
def matrix_exp(a: Tensor) -> Tensor:
    """A Taylor series of the matrix halved until it is small, then squared as often."""
    if math_type(a.dtype) != a.dtype:
        raise UnsupportedOperatorError(f"aten::matrix_exp is not supported for {a.dtype}")
    check_square(a)
    wide = a.astype(promote_types(a.dtype, FLOAT64))
    halvings = np.maximum(np.frexp(_norm_of_last_dims(wide, 1))[1], 0)[..., None, None]
    small = wide * 0.5**halvings
    result = identity = identity_like(wide, *a.shape[-2:])
    for term in range(_TAYLOR_TERMS, 0, -1):
        result = identity + small @ result / term
    for done in range(halvings.max(initial=0)):
        result = np.where(done < halvings, result @ result, result)
    return result.astype(a.dtype)


@op("aten::linalg_vander(Tensor x, *, int? N=None) -> Tensor")
def increasing_powers(x: Tensor, count: int | None) -> Tensor:
    x = np.atleast_1d(x)
    shape = (*x.shape, x.shape[-1] if count is None else count)
    dtype = INT64 if is_integral(x.dtype) else x.dtype
    check_allocation(shape, dtype)
    factors = np.ones(shape, dtype)
    factors[..., 1:] = x[..., None]
    return factors.cumprod(-1)


@op("aten::vander(Tensor x, int? N=None, bool increasing=False) -> Tensor")
def vander(x: Tensor, count: int | None, increasing: bool) -> Tensor:
    check_rank(1, x)
    powers = increasing_powers(x, count)
    return powers if increasing else powers[:, ::-1].copy()
