"""Matrix products and attention."""

from typing import Any

from ...ir.dtypes import FLOAT64, INT64
from ...ir.refusal import require
from ...ir.sizes import broadcast_shapes, require_same, require_shape
from .. import products
from ..composites import Attention
from ..elementwise import NARROW, convert, sqrt, widen
from ..term import Term, literal
from ..views import broadcast, new_axis, reshape, swap_last, with_size, without_axes
from .operands import as_term
from .pointwise import scaled
from .registry import lowers


def _sums(left: Term, right: Term) -> Term:
    """Before half precision is rounded. A vector counts as one row, or as one column."""
    rows = left if left.ndim > 1 else new_axis(left, 0)
    result = products.matmul(rows, right if right.ndim > 1 else new_axis(right, 1))
    ranks = {result.ndim - 2: left.ndim, result.ndim - 1: right.ndim}
    return without_axes(result, [axis for axis, rank in ranks.items() if rank == 1])


def _plus(sums: Term, addend: Term) -> Term:
    require_shape(broadcast_shapes(sums.shape, addend.shape), sums.shape)
    return sums + addend


@lowers("matmul mm mv dot")
def matmul(left: Term, right: Term) -> Term:
    return convert(_sums(left, right), left.dtype)


@lowers("bmm")
def bmm(left: Term, right: Term) -> Term:
    require_same(left.shape[0], right.shape[0])
    return matmul(left, right)


@lowers("linear")
def linear(x: Term, weight: Term, bias: Term | None) -> Term:
    sums = _sums(x, swap_last(weight) if weight.ndim == 2 else weight)
    return convert(sums if bias is None else _plus(sums, widen(bias)), x.dtype)


@lowers("addmm addmv baddbmm")
def addmm(bias: Term, left: Term, right: Term, beta: Any, alpha: Any) -> Term:
    require(isinstance(beta, int | float), "a beta of zero would ignore NaNs")
    require_shape(left.shape[:-2], right.shape[:-2])
    sums = scaled(_sums(left, right), alpha)
    with_bias = _plus(sums, scaled(widen(bias), beta))
    return convert(with_bias if beta else sums, left.dtype)


def _for_each_head(x: Term, query: Term) -> Term:
    """Grouped-query attention shares each of these heads between neighbouring queries."""
    axis, heads = x.ndim - 3, query.shape[-3]
    groups = with_size(x.shape, axis, x.shape[axis], heads // x.shape[axis])
    return reshape(broadcast(new_axis(x, axis + 1), groups), with_size(x.shape, axis, heads))


@lowers("scaled_dot_product_attention")
def attention(
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None,
    dropout: float,
    is_causal: bool,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Term:
    require(dropout == 0, "it draws random numbers")
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    if scale is None:
        scale = 1 / sqrt(literal(query.shape[-1], FLOAT64))
    operands = [query, key, value, as_term(scale, NARROW.get(query.dtype, query.dtype))]
    if mask is not None:
        require(mask.dtype != INT64, "its mask is of integers")
        batch = broadcast_shapes(query.shape[:-2], key.shape[:-2])
        scores = (*batch, query.shape[-2], key.shape[-2])
        require_shape(broadcast_shapes(scores, mask.shape), scores)
        operands.append(mask)
    return Attention(bool(is_causal))(*operands)
