"""Operators that only NumPy runs, written in terms for the sake of their gradients alone.

A derivative seldom reads its own result, so most of these compile all the same.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from ..ir.dtypes import INT64, Tensor
from ..ir.sizes import Size, fixed, same
from ..ops.dispatch import aten
from ..prims import elementwise as ew
from ..prims.composites import Softmax
from ..prims.elementwise import convert, equal, is_nan, select
from ..prims.joins import concat
from ..prims.lower.products import matmul
from ..prims.lower.reductions import norm
from ..prims.reductions import total
from ..prims.term import Elementwise, Primitive, Signature, Term
from ..prims.views import (
    along,
    new_axis,
    positions,
    reshape,
    sliced,
    swap_last,
    with_size,
    without_axes,
)
from .conventions import CONVENTIONS
from .reverse import gradient_of

CLOSED_FORMS: dict[str, Callable[..., Any]] = {}
_SLOPE_OF_ERF = 2 / math.sqrt(math.pi)
_NO_REDUCTION, _MEAN = 0, 1


def closed_form(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        CLOSED_FORMS.update((f"aten::{name}", function) for name in names.split())
        return function

    return register


def _by_slope(names: str, slope: Callable[[Term, Term], Term]) -> None:
    """`slope` gets the operand and the result."""
    name = names.split()[0]
    primitive = Elementwise(name, lambda x: getattr(aten, name)(x))
    gradient_of(primitive)(lambda term, g, place: g * slope(term.operands[0], term))
    closed_form(names)(lambda x: primitive(ew.widen(x)))


_by_slope("asinh arcsinh", lambda x, y: 1 / ew.sqrt(x * x + 1))
_by_slope("acosh arccosh", lambda x, y: 1 / ew.sqrt(x * x - 1))
_by_slope("erfc special_erfc", lambda x, y: -_SLOPE_OF_ERF * ew.exp(-(x * x)))
_by_slope("erfinv special_erfinv", lambda x, y: ew.exp(y * y) / _SLOPE_OF_ERF)
_by_slope("special_ndtr", lambda x, y: ew.exp(-0.5 * (x * x)) / math.sqrt(2 * math.pi))
closed_form("special_erf")(ew.erf)
closed_form("special_expm1")(ew.expm1)
closed_form("special_log1p")(ew.log1p)
closed_form("addr")(lambda x, a, b, beta, alpha: x * beta + new_axis(a, 1) * b * alpha)
closed_form("linalg_multi_dot chain_matmul")(partial(reduce, matmul))


@closed_form("addbmm")
def _addbmm(x: Term, left: Term, right: Term, beta: Any, alpha: Any) -> Term:
    result: Term = x * beta + without_axes(total(matmul(left, right), [0]), [0]) * alpha
    return result


@closed_form("nansum")
def _nansum(x: Term, dim: Any, keepdim: bool, dtype: Any) -> Term:
    return total(
        select(is_nan(x), 0, x), [fixed(d) for d in dim] if dim and x.ndim else range(x.ndim)
    )


def _length(x: Term, order: Any, dim: Any) -> Any:
    return CONVENTIONS["aten::norm"](norm(x, dim, order=order), x)


closed_form("dist")(lambda a, b, order: _length(a - b, order, None))


@closed_form("cdist _cdist_forward")
def _cdist(left: Term, right: Term, order: float, mode: Any) -> Any:
    return _length(new_axis(left, -2) - new_axis(right, -3), order, [-1])


@dataclass(frozen=True)
class Inverse(Primitive):
    def infer(self, x: Term) -> Signature:
        return x.dtype, x.shape

    def evaluate(self, x: Tensor) -> Tensor:
        return np.asarray(aten.linalg_inv(x))


@dataclass(frozen=True)
class LogDeterminant(Primitive):
    """Of the absolute value or, with `gives_sign`, the sign. The result keeps both axes."""

    gives_sign: bool = False

    def infer(self, x: Term) -> Signature:
        return x.dtype, (*x.shape[:-2], 1, 1)

    def evaluate(self, x: Tensor) -> Tensor:
        sign, logarithm = np.linalg.slogdet(x)
        return np.asarray(sign if self.gives_sign else logarithm)[..., None, None]


inverse, log_determinant, _sign_of = Inverse(), LogDeterminant(), LogDeterminant(gives_sign=True)


@gradient_of(Inverse)
def _of_inverse(term: Term, g: Term, place: int) -> Term:
    return -matmul(matmul(swap_last(term), g), swap_last(term))


@gradient_of(LogDeterminant)
def _of_log_determinant(term: Term, g: Term, place: int) -> Term:
    return g.like(0) if term.op == _sign_of else g * swap_last(inverse(term.operands[0]))


closed_form("inverse linalg_inv linalg_inv_ex")(lambda x, *options: inverse(x))
closed_form("logdet")(log_determinant)
closed_form("slogdet linalg_slogdet")(lambda x: [_sign_of(x), log_determinant(x)])


@closed_form("det linalg_det")
def _determinant(x: Term) -> Term:
    """That of a cell's three vectors is spelt out, which holds for a singular matrix too."""
    if x.shape[-1] != 3:
        return _sign_of(x) * ew.exp(log_determinant(x))
    rows = [sliced(x, -2, row, 1) for row in range(3)]

    def turned(row: Term, by: int) -> Term:
        return concat([sliced(row, -1, by, 3 - by), sliced(row, -1, 0, by)], -1)

    cross = turned(rows[1], 1) * turned(rows[2], 2) - turned(rows[1], 2) * turned(rows[2], 1)
    return total(rows[0] * cross, [-1])


@closed_form("linalg_solve linalg_solve_ex")
def _solve(matrix: Term, given: Term, left: bool, *options: Any) -> Term:
    if given.ndim == 1 or (
        given.ndim == matrix.ndim - 1 and all(map(same, given.shape, matrix.shape))
    ):
        return matmul(inverse(matrix), new_axis(given, -1))
    return matmul(inverse(matrix), given) if left else matmul(given, inverse(matrix))


@closed_form("matrix_power linalg_matrix_power")
def _matrix_power(x: Term, exponent: Size) -> Term:
    if (count := fixed(exponent)) == 0:
        return ew.floor(x)  # whose gradient is zeros
    base = x if count > 0 else inverse(x)
    result = base
    for bit in f"{abs(count):b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, base) if bit == "1" else result
    return result


@closed_form("nll_loss nll_loss2d nll_loss_nd")
def _nll_loss(
    scores: Term, target: Term, weight: Term | None, reduction: Size, ignored: Size, blur: float = 0
) -> Term:
    """`target` has class numbers, or their probabilities."""
    axis = min(scores.ndim - 1, 1)
    classes, has_numbers = scores.shape[axis], target.dtype.kind in "iu"
    weights = scores.like(1) if weight is None else along(weight, axis, scores.ndim)
    if has_numbers:
        target = reshape(convert(target, INT64), with_size(scores.shape, axis, 1))
        counts = ~equal(target, ignored)
        chosen = convert(equal(target, positions(scores.shape, axis)) & counts, scores.dtype)
        shares = chosen * (1 - blur) + convert(counts, scores.dtype) * blur / classes
        count = total(chosen * weights, range(scores.ndim))
    else:
        shares, count = (
            target * (1 - blur) + scores.like(blur) / classes,
            scores.like(scores.numel // classes),
        )
    losses = -total(shares * weights * scores, [axis])
    if fixed(reduction) == _NO_REDUCTION:
        return losses
    summed = total(losses, range(scores.ndim))
    return summed / select(equal(count, 0), 1, count) if fixed(reduction) == _MEAN else summed


@closed_form("cross_entropy_loss")
def _cross_entropy(logits: Term, *options: Any) -> Any:
    return _nll_loss(Softmax(min(logits.ndim - 1, 1), is_log=True)(logits), *options)
