"""The gradients of the elementwise primitives and composites."""

import math
from collections.abc import Callable

from ..prims import elementwise as ew
from ..prims.composites import Gelu, Sigmoid, Silu, sigmoid
from ..prims.elementwise import Check, Convert, Select, convert, equal, select
from ..prims.term import Elementwise, Term, absolute, add, divide, multiply, negate, subtract
from .reverse import gradient_of

Formula = Callable[..., Term]


def _sign(x: Term) -> Term:
    return convert(x > 0, x.dtype) - convert(x < 0, x.dtype)


def _share(g: Term, x: Term, rival: Term, loses: Term) -> Term:
    """Equals get half each."""
    return select(loses, 0, select(equal(x, rival), g * 0.5, g))


def _by_base(g: Term, y: Term, base: Term, exponent: Term) -> Term:
    return select(equal(exponent, 0), 0, g * (exponent * ew.power(base, exponent - 1)))


def _by_exponent(g: Term, y: Term, base: Term, exponent: Term) -> Term:
    return g * select(equal(base, 0) & (exponent >= 0), 0, y * ew.log(base))


def _by_squared_radius(x: Term, a: Term, b: Term) -> Term:
    squared = a * a + b * b
    return select(equal(squared, 0), 0, x / squared)


# For each operand, a function of the cotangent, the result and all the operands.
_FORMULAS: dict[Elementwise, tuple[Formula, ...]] = {
    add: (lambda g, *_: g, lambda g, *_: g),
    subtract: (lambda g, *_: g, lambda g, *_: -g),
    multiply: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    divide: (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * (y / b)),
    negate: (lambda g, *_: -g,),
    absolute: (lambda g, y, x: g * _sign(x),),
    ew.maximum: (
        lambda g, y, a, b: _share(g, a, b, a < b),
        lambda g, y, a, b: _share(g, a, b, b < a),
    ),
    ew.minimum: (
        lambda g, y, a, b: _share(g, a, b, a > b),
        lambda g, y, a, b: _share(g, a, b, b > a),
    ),
    ew.fmod: (lambda g, *_: g, lambda g, y, a, b: -g * ew.trunc(a / b)),
    ew.power: (_by_base, _by_exponent),
    ew.sqrt: (lambda g, y, x: g / (2 * y),),
    ew.exp: (lambda g, y, x: g * y,),
    ew.expm1: (lambda g, y, x: g * ew.exp(x),),
    ew.log: (lambda g, y, x: g / x,),
    ew.log1p: (lambda g, y, x: g / (x + 1),),
    ew.tanh: (lambda g, y, x: g * (1 - y * y),),
    ew.erf: (lambda g, y, x: g * (2 / math.sqrt(math.pi)) * ew.exp(-(x * x)),),
    ew.sin: (lambda g, y, x: g * ew.cos(x),),
    ew.cos: (lambda g, y, x: g * -ew.sin(x),),
    ew.tan: (lambda g, y, x: g * (1 + y * y),),
    ew.asin: (lambda g, y, x: g / ew.sqrt(1 - x * x),),
    ew.acos: (lambda g, y, x: -g / ew.sqrt(1 - x * x),),
    ew.atan2: (
        lambda g, y, a, b: g * _by_squared_radius(b, a, b),
        lambda g, y, a, b: g * _by_squared_radius(-a, a, b),
    ),
    ew.sinh: (lambda g, y, x: g * ew.cosh(x),),
    ew.cosh: (lambda g, y, x: g * ew.sinh(x),),
    **dict.fromkeys([ew.floor, ew.trunc, ew.rint], (lambda g, *_: g.like(0),)),
}


@gradient_of(*_FORMULAS)
def _by_formula(term: Term, g: Term, place: int) -> Term:
    assert isinstance(term.op, Elementwise)
    return _FORMULAS[term.op][place](g, term, *term.operands)


@gradient_of(Convert, Check)
def _unchanged(term: Term, g: Term, place: int) -> Term:
    return g


@gradient_of(Select)
def _select(term: Term, g: Term, place: int) -> Term:
    condition = term.operands[0]
    return select(condition, g, 0) if place == 1 else select(condition, 0, g)


# The expansions of these overflow in their tails, where the chain rule would then give NaN.
@gradient_of(Sigmoid)
def _sigmoid(term: Term, g: Term, place: int) -> Term:
    return g * ((1 - term) * term)


@gradient_of(Silu)
def _silu(term: Term, g: Term, place: int) -> Term:
    (x,) = term.operands
    gate = sigmoid(x)
    return g * (gate * (1 + x * (1 - gate)))


@gradient_of(Gelu)
def _gelu(term: Term, g: Term, place: int) -> Term:
    assert isinstance(term.op, Gelu)
    (x,) = term.operands
    if term.op.by_tanh:
        scale = math.sqrt(2 / math.pi)
        gate = ew.tanh(scale * (x + 0.044715 * (x * x * x)))
        slope = (1 - gate * gate) * (scale * (1 + 3 * 0.044715 * (x * x)))
        return g * (0.5 * (1 + gate + x * slope))
    density = ew.exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return g * (0.5 * (1 + ew.erf(x * math.sqrt(0.5))) + x * density)
