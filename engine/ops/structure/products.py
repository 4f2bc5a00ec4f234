"""Matrix and vector products."""

import math
from functools import reduce
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import BOOL, FLOAT32, INT32, Scalar, Tensor, code_of_dtype, is_complex
from .. import layouts
from ..blas import apart
from ..checks import (
    check_allocation,
    check_min_rank,
    check_rank,
    check_same_dtype,
    require,
    widened,
    wrap_dim,
)
from ..dispatch import Aten
from ..promotion import math_type, result_type
from ..registry import composite, op
from .views import contiguous, sizes_of

# A product has no more elements than its operands' counts multiplied, so below this it is small.
_SURELY_SMALL = 1 << 24
_SCALES = "*, Scalar beta=1, Scalar alpha=1"


def _check_product_size(a: Tensor, b: Tensor) -> None:
    batch = a.shape[:-2] if b.ndim <= 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    check_allocation((*batch, *a.shape[-2:-1], b.shape[-1] if b.ndim > 1 else 1), a.dtype)


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    """The product of operands that have one dtype and at least one dimension."""
    if not 0 < a.size * b.size < _SURELY_SMALL:
        _check_product_size(a, b)
    a, b = apart(a, b)
    try:
        if b.ndim != 2:
            product = contiguous(np.asarray(a @ b))
        elif a.ndim <= 2:
            product = a.dot(b)
        else:
            *batch, depth = a.shape  # one large BLAS call is quicker than one for each matrix
            product = a.reshape(math.prod(batch), depth).dot(b).reshape(*batch, b.shape[1])
    except ValueError:
        shapes = " and ".join("x".join(map(str, x.shape)) for x in (a, b))
        raise ExecutionError(f"mat1 and mat2 shapes cannot be multiplied ({shapes})") from None
    return product


def _wide_product(a: Tensor, b: Tensor) -> Tensor:
    """The product before it is rounded to half precision."""
    check_min_rank(1, a, b)
    check_same_dtype(a, b)
    require(a.dtype != BOOL, "matrix products are not implemented for bool")
    return _multiply(widened(a), widened(b))


@op("aten::matmul(Tensor self, Tensor other) -> Tensor", out=True)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype is b.dtype is FLOAT32 and a.ndim and b.ndim:
        return _multiply(a, b)
    return _wide_product(a, b).astype(a.dtype, copy=False)


@composite("aten::linalg_matmul(Tensor self, Tensor other) -> Tensor", out=True)
def linalg_matmul(aten: Aten, a: Tensor, b: Tensor) -> Any:
    return aten.matmul(a, b)


@op("aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", out=True)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.dtype is weight.dtype is FLOAT32 and x.ndim and weight.ndim == 2:
        result = _multiply(x, weight.T)
    else:
        require(weight.ndim <= 2, "linear expects a 1-D or 2-D weight")
        result = _wide_product(x, weight.T)
    if bias is not None:
        if bias.dtype is not x.dtype:
            check_same_dtype(x, bias)
        result += bias
    return result if result.dtype is x.dtype else result.astype(x.dtype, copy=False)


def _check_ranks(a: Tensor, b: Tensor, ranks: tuple[int, int]) -> None:
    if (a.ndim, b.ndim) != ranks:
        raise ExecutionError(
            f"expected {ranks[0]}-D and {ranks[1]}-D tensors, but got {a.ndim}-D and {b.ndim}-D"
        )


def _check_operands(a: Tensor, b: Tensor, ranks: tuple[int, int]) -> None:
    _check_ranks(a, b, ranks)
    if a.ndim == 3 and len(a) != len(b):
        raise ExecutionError(f"batches of {len(a)} and {len(b)} matrices cannot be multiplied")


def _define_product(name: str, second: str, ranks: tuple[int, int]) -> None:
    def by_matmul(aten: Aten, a: Tensor, b: Tensor) -> Any:
        _check_ranks(a, b, ranks)
        return aten.matmul(a, b)

    @op(f"aten::{name}(Tensor self, Tensor {second}) -> Tensor", out=True, decomposition=by_matmul)
    def product(a: Tensor, b: Tensor) -> Tensor:
        _check_operands(a, b, ranks)
        return matmul(a, b)


_define_product("dot", "tensor", (1, 1))
_define_product("mv", "vec", (2, 1))
_define_product("mm", "mat2", (2, 2))
_define_product("bmm", "mat2", (3, 3))


def _scaled(x: Tensor, factor: Scalar) -> Tensor:
    return x if factor == 1 else np.asarray(x * np.asarray(factor).astype(x.dtype))


def _add_scaled(x: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    """`beta * x + alpha * product`, where a `beta` of 0 ignores even NaN. Reuses `product`."""
    result = _scaled(product, alpha)
    result += _scaled(widened(x), beta) if beta else np.zeros(x.shape, result.dtype)
    return result.astype(x.dtype, copy=False)


def _define_add_product(name: str, first: str, second: str, ranks: tuple[int, int]) -> None:
    def by_matmul(aten: Aten, x: Tensor, a: Tensor, b: Tensor, beta: Scalar, alpha: Scalar) -> Any:
        _check_ranks(a, b, ranks)
        check_same_dtype(x, a)
        product = aten.matmul(a, b)
        if alpha != 1:
            product = aten.mul(product, alpha)
        return aten.add(product, x, alpha=beta) if beta else product

    schema = f"aten::{name}(Tensor self, Tensor {first}, Tensor {second}, {_SCALES}) -> Tensor"

    @op(schema, inplace=True, out=True, decomposition=by_matmul)
    def add_product(x: Tensor, a: Tensor, b: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
        _check_operands(a, b, ranks)
        if x.dtype is a.dtype is b.dtype is FLOAT32 and beta == alpha == 1:
            result = _multiply(a, b)
            result += x
            return result
        check_same_dtype(x, a)
        return _add_scaled(x, _wide_product(a, b), beta, alpha)


_define_add_product("addmv", "mat", "vec", (2, 1))
_define_add_product("addmm", "mat1", "mat2", (2, 2))
_define_add_product("baddbmm", "batch1", "batch2", (3, 3))


@op(
    f"aten::addbmm(Tensor self, Tensor batch1, Tensor batch2, {_SCALES}) -> Tensor",
    inplace=True,
    out=True,
)
def addbmm(x: Tensor, a: Tensor, b: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    _check_operands(a, b, (3, 3))
    check_same_dtype(x, a)
    products = _wide_product(a, b)
    return _add_scaled(x, products.sum(0, products.dtype), beta, alpha)


@op(
    f"aten::addr(Tensor self, Tensor vec1, Tensor vec2, {_SCALES}) -> Tensor",
    inplace=True,
    out=True,
    layout=layouts.like_first,
)
def addr(x: Tensor, a: Tensor, b: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    _check_ranks(a, b, (1, 1))
    dtype = result_type(x, a, b)
    check_allocation((a.size, b.size), dtype)
    product = np.outer(widened(a.astype(dtype)), widened(b.astype(dtype)))
    return _add_scaled(x.astype(dtype), product, beta, alpha)


@composite(
    "aten::outer(Tensor self, Tensor vec2) -> Tensor",
    "aten::ger(Tensor self, Tensor vec2) -> Tensor",
    out=True,
)
def outer(aten: Aten, a: Tensor, b: Tensor) -> Any:
    check_rank(1, a, b)
    columns = aten.expand(aten.unsqueeze(a, 1), [-1, aten.size(b, 0)])
    return aten.mul(columns, b)


def _conjugate(aten: Aten, x: Tensor) -> Any:
    return aten.conj(x) if is_complex(x.dtype) else x


@composite("aten::vdot(Tensor self, Tensor other) -> Tensor", out=True)
def vdot(aten: Aten, a: Tensor, b: Tensor) -> Any:
    return aten.dot(_conjugate(aten, a), b)


@composite("aten::linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor", out=True)
def vecdot(aten: Aten, x: Tensor, y: Tensor, dim: int) -> Any:
    check_same_dtype(x, y)
    return aten.sum(aten.mul(_conjugate(aten, x), y), [dim])


@composite("aten::inner(Tensor self, Tensor other) -> Tensor", out=True)
def inner(aten: Aten, a: Tensor, b: Tensor) -> Any:
    if not a.ndim or not b.ndim:
        return aten.mul(a, b)
    require(a.shape[-1] == b.shape[-1], "inner() the last dimension must match on both inputs")
    return aten.tensordot(a, b, [-1], [-1])


@composite(
    "aten::bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor"
)
def bilinear(aten: Aten, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    check_rank(3, weight)
    fits = x.shape[:-1] == y.shape[:-1] and weight.shape[1:] == (*x.shape[-1:], *y.shape[-1:])
    require(fits, "bilinear(): the sizes of the inputs and the weight do not match")
    forms = aten.tensordot(x, weight, [-1], [1])
    result = aten.select(aten.matmul(forms, aten.unsqueeze(y, -1)), -1, 0)
    return result if bias is None else aten.add(result, bias)


@op(
    "aten::chain_matmul(Tensor[] matrices) -> Tensor",
    "aten::linalg_multi_dot(Tensor[] tensors) -> Tensor",
    out=True,
)
def multi_dot(tensors: list[Tensor]) -> Tensor:
    require(tensors and all(x.ndim in (1, 2) for x in tensors), "expected a list of matrices")
    check_rank(2, *tensors[1:-1])
    return reduce(matmul, tensors) if len(tensors) > 1 else tensors[0].copy()


@composite("aten::kron(Tensor self, Tensor other) -> Tensor", out=True)
def kron(aten: Aten, a: Tensor, b: Tensor) -> Any:
    rank = max(a.ndim, b.ndim)
    outer_sizes, inner_sizes = ([1] * (rank - x.ndim) + sizes_of(aten, x) for x in (a, b))
    pairs = list(zip(outer_sizes, inner_sizes, strict=True))
    blocks = aten.reshape(a, [extent for size in outer_sizes for extent in (size, 1)])
    blocks = aten.expand(blocks, [extent for pair in pairs for extent in pair])
    pattern = aten.reshape(b, [extent for size in inner_sizes for extent in (1, size)])
    return aten.reshape(aten.mul(blocks, pattern), [m * n for m, n in pairs])


@composite(
    "aten::linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor",
    out=True,
    layout=layouts.contiguous,
)
def linalg_cross(aten: Aten, a: Tensor, b: Tensor, dim: int) -> Any:
    check_same_dtype(a, b)
    check_rank(a.ndim, b)
    dim = wrap_dim(dim, a.ndim)
    require(a.shape[dim] == b.shape[dim] == 3, f"cross: dimension {dim} must have length 3")
    left, right = aten.unbind(a, dim), aten.unbind(b, dim)
    components = [
        aten.sub(aten.mul(left[i], right[j]), aten.mul(left[j], right[i]))
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    return aten.stack(components, dim)


@composite(
    "aten::cross(Tensor self, Tensor other, int? dim=None) -> Tensor",
    out=True,
    layout=layouts.contiguous,
)
def cross(aten: Aten, a: Tensor, b: Tensor, dim: int | None) -> Any:
    require(dim is not None or 3 in a.shape, "no dimension of size 3 in input")
    return linalg_cross(aten, a, b, a.shape.index(3) if dim is None else dim)


@composite("aten::trace(Tensor self) -> Tensor")
def trace(aten: Aten, x: Tensor) -> Any:
    check_rank(2, x)
    return aten.sum(aten.diagonal(x))


@op(
    "aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
    "int? out_dtype=None) -> Tensor"
)
def grouped_mm(
    a: Tensor, b: Tensor, ends: Tensor | None, bias: Tensor | None, out_dtype: int | None
) -> Tensor:
    """One product for each group. A 3-D operand has a matrix for each; `ends` cuts a 2-D one."""
    require({a.ndim, b.ndim} <= {2, 3}, "the operands of _grouped_mm must be 2-D or 3-D")
    require(math_type(a.dtype) == FLOAT32, f"_grouped_mm is not implemented for {a.dtype}")
    require(bias is None, "_grouped_mm takes no bias")
    require(out_dtype in (None, code_of_dtype(a.dtype)), "out_dtype must be that of the operands")
    require((ends is None) == (a.ndim == b.ndim == 3), "give offsets only with a 2-D operand")
    if ends is None:
        require(len(a) == len(b), "the operands must have the same number of groups")
        return _wide_product(a, b).astype(a.dtype, copy=False)
    require(ends.dtype == INT32 and ends.ndim == 1, "offsets must be a vector of int32")
    require(all(len(x) == len(ends) for x in (a, b) if x.ndim == 3), "give one offset a group")
    shape = (*ends.shape * (a.ndim == b.ndim), a.shape[-2], b.shape[-1])
    check_allocation(shape, a.dtype)
    result = np.zeros(shape, a.dtype)
    for group, run in enumerate(starmap(slice, pairwise([0, *ends.tolist()]))):
        if b.ndim == 3:
            result[run] = _wide_product(a[run], b[group])
        elif a.ndim == 3:
            result[:, run] = _wide_product(a[group], b[:, run])
        else:
            result[group] = _wide_product(a[:, run], b[run])
    return result
