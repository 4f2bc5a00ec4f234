"""Where torch's gradient of an operator is not that of its lowering: at kinks, ties and tails.

A convention takes the lowered result and the operator's arguments. It gives a proxy, a term whose
gradient is used instead, or None if the result's own will do.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..ir.dtypes import BOOL
from ..ir.sizes import product
from ..prims import elementwise as ew
from ..prims.composites import Softmax
from ..prims.elementwise import convert, equal, is_nan, select, widen
from ..prims.lower.calls import leaves
from ..prims.lower.indexing import scatter, scatter_reduce
from ..prims.lower.operands import as_term, axis_of
from ..prims.reductions import Reduce, highest, reduce, total
from ..prims.rewrites.driver import with_operands
from ..prims.term import Term
from ..prims.views import full, new_axis, positions
from .boundaries import Tied, detached, rebuilt

Convention = Callable[..., Term | None]
C = TypeVar("C", bound=Convention)

CONVENTIONS: dict[str, Convention] = {}
_STRAIGHT = """
    relu relu6 leaky_relu prelu hardtanh hardshrink softshrink threshold abs absolute
    max_pool1d max_pool2d max_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d
    avg_pool1d avg_pool2d avg_pool3d reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d _adaptive_avg_pool2d _adaptive_avg_pool3d
"""
_STRAIGHT_AT_ONE = ("pow", "norm", "linalg_norm", "linalg_vector_norm")
_SIXTH = 0.1666666716337204  # as a float32, which torch uses for float64 too
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def is_straight(name: str, arguments: Sequence[Any]) -> bool:
    """Whether torch gives zeros as its second derivative. For `clamp` it gives none."""
    name = name.removeprefix("aten::").removesuffix("_with_indices")
    if name in _STRAIGHT_AT_ONE:
        return isinstance(arguments[1], int | float) and arguments[1] == 1
    if name == "pad":
        return arguments[2] in ("reflect", "replicate")
    if name.startswith("adaptive_avg_pool"):
        return any(size != 1 for size in arguments[1])  # or torch takes a mean
    return name in _STRAIGHT.split()


def convention(names: str) -> Callable[[C], C]:
    def register(function: C) -> C:
        CONVENTIONS.update((f"aten::{name}", function) for name in names.split())
        return function

    return register


def formula(names: str) -> Callable[[C], C]:
    """A convention whose arguments all become terms of the result's dtype, widened."""

    def register(function: C) -> C:
        def on_terms(result: Term, *arguments: Any) -> Term | None:
            dtype = widen(result).dtype
            return function(*(x if x is None else as_term(x, dtype) for x in arguments))

        convention(names)(on_terms)
        return function

    return register


@formula("hardtanh")
def _strictly_between(x: Term, low: Any, high: Any) -> Term:
    return select((x <= low) | (x >= high), 0, x)


formula("relu")(lambda x: select(x <= 0, 0, x))
formula("relu6")(lambda x: _strictly_between(x, 0, 6))
formula("hardsigmoid")(lambda x: _strictly_between(x, -3, 3) * _SIXTH)
formula("hardswish")(lambda x: select(x <= -3, 0, select(x < 3, x * (x + 3) / 6, x)))
formula("softshrink")(lambda x, limit: select(abs(x) <= limit, 0, x))
formula("sign sgn")(ew.floor)  # zeros, which is more than no gradient at all


@formula("clamp clip clamp_min")
def _clamp(x: Term, low: Term | None, high: Term | None = None) -> Term:
    """A tie goes to `x`, and a NaN to nobody."""
    if low is not None:
        x = select(x >= low, x, select(x < low, low, detached(x)))
    if high is not None:
        x = select(x <= high, x, select(x > high, high, detached(x)))
    return x


formula("clamp_max")(lambda x, high: _clamp(x, None, high))


# In these, the arm that is not chosen must stay finite: its gradient is multiplied by zero.
@formula("softplus")
def _softplus(x: Term, beta: Any, limit: Any) -> Term:
    is_linear = x * beta > limit
    return select(is_linear, x, ew.log1p(ew.exp(select(is_linear, 0, x * beta))) / beta)


@formula("elu")
def _elu(x: Term, alpha: Any, scale: Any, input_scale: Any) -> Term:
    z = x * input_scale  # at 0, torch takes the slope from below and the curvature from above
    below = (ew.exp(select(x >= 0, 0, z)) + select(equal(x, 0), z, 0)) * alpha
    return select(x > 0, x * scale, below * scale)


@formula("sinc")
def _sinc(x: Term) -> Term:
    angle = select(equal(x, 0), 1, x * math.pi)
    return select(equal(x, 0), 1, ew.sin(angle) / angle)


formula("selu")(lambda x: _elu(x, _SELU_ALPHA, _SELU_SCALE, 1))
formula("celu")(lambda x, alpha: _elu(x, alpha, 1, 1 / alpha))
formula("mish")(lambda x: x * ew.tanh(_softplus(x, 1, 40)))
formula("log_sigmoid")(lambda x: -_softplus(-x, 1, 40))


# These are smooth where their lowerings have a kink.
@formula("hypot")
def _hypot(x: Term, y: Term) -> Term:
    scale = detached(ew.maximum(abs(x), abs(y)))
    x, y = x / scale, y / scale
    return scale * ew.sqrt(x * x + y * y)


@formula("logaddexp")
def _logaddexp(x: Term, y: Term) -> Term:
    high, low = select(x >= y, x, y), select(x >= y, y, x)
    return high + ew.log1p(ew.exp(low - high))


formula("xlogy")(lambda x, y: x * ew.log(select(equal(x, 0) & (y <= 0), 1, y)))


@convention("copy fill zero")
def _overwritten(result: Term, x: Term, *source: Any) -> Term:
    return select(as_term(True, BOOL), result, convert(x, result.dtype))


@convention("pow")
def _power(result: Term, base: Any, exponent: Any) -> Term | None:
    is_constant = isinstance(exponent, int | float) and exponent == 0
    return ew.floor(widen(base)) if is_constant else None


@convention("_safe_softmax")
def _safe_softmax(result: Term, x: Term, dim: Any, *options: Any) -> Term:
    axis, wide = axis_of(dim, x.ndim), widen(convert(x, result.dtype))
    is_masked = equal(highest(wide, [axis]), -math.inf)
    return select(is_masked, 0, Softmax(axis)(select(is_masked, 0, wide)))


@convention("embedding")
def _embedding(result: Term, table: Term, ids: Term, padding: Any, *options: Any) -> Term | None:
    return select(new_axis(equal(ids, padding), -1), 0, result) if padding >= 0 else None


@convention("scatter_reduce")
def _scattered_extreme(
    result: Term, x: Term, dim: int, index: Term, source: Term, how: str, include_self: bool
) -> Term | None:
    """An element that is left out still takes its share of a tie, and passes it to nobody."""
    if include_self or how not in ("amax", "amin"):
        return None
    is_replaced = scatter(full(x.shape, False, BOOL), dim, index, True)
    rival = select(equal(x, result), detached(x), -math.inf if how == "amax" else math.inf)
    return scatter_reduce(select(is_replaced, rival, x), dim, index, source, how, True)


def _within(change: Callable[[Term], Term]) -> Callable[..., Term]:
    """Changes the terms between the arguments and the result."""

    def proxy(result: Term, *arguments: Any) -> Term:
        given = {x for x in leaves(list(arguments)) if isinstance(x, Term)}

        def remake(term: Term, operands: list[Term]) -> Term:
            return change(with_operands(term, operands))

        return rebuilt([result], remake, given.__contains__)[0]

    return proxy


def _flat_at_zero(term: Term) -> Term:
    """A length of zero, such as an atom's distance from itself, has the gradient zero."""
    if term.op not in (ew.sqrt, ew.power):
        return term
    x, *exponent = term.operands
    return select(equal(x, 0), 0, term.op(select(equal(x, 0), 1, x), *exponent))


def _first_wins(term: Term) -> Term:
    if not isinstance(term.op, Reduce) or term.op.combiner not in (ew.maximum, ew.minimum):
        return term
    (x,), axes = term.operands, term.op.axes
    order = positions(x.shape, axes[0])
    for axis in axes[1:]:
        order = order * x.shape[axis] + positions(x.shape, axis)
    count = product(x.shape[axis] for axis in axes)
    first = reduce(ew.minimum, select(equal(x, term) | is_nan(x), order, count), axes)
    return total(select(equal(order, first), x, 0), axes)


convention("norm linalg_norm linalg_vector_norm frobenius_norm std std_mean")(
    _within(_flat_at_zero)
)
for _count in (1, 2, 3):
    for _name in ("max_pool{}d", "max_pool{}d_with_indices", "adaptive_max_pool{}d"):
        convention(_name.format(_count))(_within(_first_wins))


def _bound_wins(term: Term) -> Term:
    if term.op not in (ew.maximum, ew.minimum):
        return term
    bound, x = term.operands
    return select(equal(x, bound), bound, term)


@convention("grid_sampler grid_sampler_2d grid_sampler_3d")
def _grid_sample(result: Term, x: Term, grid: Term, *options: Any) -> Term:
    """A point on the border counts as outside, and the nearest pixel gives its grid zeros."""
    return Tied()(_within(_bound_wins)(result, x, grid), grid)


@convention("max min")
def _extreme(result: Term, *arguments: Any) -> Term | None:
    """Only the form with a `dim` has an index to choose by."""
    return _within(_first_wins)(result, *arguments) if len(arguments) == 3 else None
