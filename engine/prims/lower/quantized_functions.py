"""Operators on quantized tensors that have no packed weights. Each rounds as its kernel does."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import FLOAT32
from ...ir.operators import overloads_of
from ...ops.quantized.functions import (
    after_adding,
    after_multiplying,
    steps_of_one,
    unit_of_products,
)
from ...ops.quantized.tensor import Quantizer
from ..composites import Quantize
from ..elementwise import convert, maximum, select
from ..sources import constant
from ..term import Term
from ..weights import evaluated
from . import activations, normalization, reductions  # noqa: F401  (their rules are named here)
from .calls import Lowering
from .decompositions import decompose
from .operands import Quantized
from .products import matmul
from .quantized import (
    centered,
    dequantized,
    from_steps,
    known_number,
    lowers_quantized,
    nearest,
    quantized_input,
    requantized,
)
from .registry import rule_named


def _decomposed(name: str, *arguments: Any) -> Any:
    return decompose(overloads_of(f"aten::{name}")[0], arguments, Lowering().call)


def _on_integers(name: str, x: Quantized, *arguments: Any) -> Any:
    """For operators that only pick or move elements, or that ask for sizes."""
    result = rule_named(name)(x.term, *arguments)
    if isinstance(result, list) and all(isinstance(item, Term) for item in result):
        return [Quantized(item, x.quantizer) for item in result]
    return Quantized(result, x.quantizer) if isinstance(result, Term) else result


def _shuffled(name: str, x: Quantized, count: int) -> Quantized:
    return Quantized(_decomposed(name, x.term, count), x.quantizer)


def _on_steps(name: str, x: Quantized, *arguments: Any) -> Quantized:
    return from_steps(rule_named(name)(centered(x), *arguments), x.quantizer, x.term.dtype)


def _on_levels(name: str, x: Quantized, *arguments: Any) -> Quantized:
    levels = rule_named(name)(convert(x.term, FLOAT32), *arguments)
    return Quantized(nearest(levels, x.term.dtype), x.quantizer)


def _on_values(name: str, x: Quantized, *arguments: Any) -> Quantized:
    return requantized(rule_named(name)(dequantized(x), *arguments), x.quantizer, x.term.dtype)


def _as_input(name: str, x: Quantized, *arguments: Any) -> Quantized:
    values = rule_named(name)(dequantized(x), *arguments)
    return quantized_input(values, x.quantizer, x.term.dtype)


def _padded(name: str, x: Quantized, amounts: list[Any], value: Any) -> Quantized:
    if isinstance(value, int | float) and value == 0:
        return Quantized(rule_named(name)(x.term, amounts, x.quantizer.zero_point), x.quantizer)
    return _as_input(name, x, amounts, value)


def _clamped(name: str, x: Quantized, *limits: Any) -> Quantized:
    """A clamp to fixed limits only narrows the bounds within which `x` was quantized."""
    if not all(isinstance(limit, int | float | None) for limit in limits):
        return _as_input(name, x, *limits)
    term = x.term
    if not isinstance(term.op, Quantize):
        term = from_steps(centered(x), x.quantizer, term.dtype).term
    assert isinstance(term.op, Quantize)
    ends = Quantized(term.op(constant(np.array(term.op.bounds, FLOAT32))), x.quantizer)
    low, high = map(int, evaluated(centered(_as_input(name, ends, *limits))))
    return Quantized(replace(term.op, bounds=(low, high))(*term.operands), x.quantizer)


def _within(low: float, high: float, name: str, x: Quantized) -> Quantized:
    scale = (high - low) / 256
    quantizer = Quantizer(scale, np.iinfo(x.term.dtype).min - round(low / scale))
    return requantized(rule_named(name)(dequantized(x)), quantizer, x.term.dtype)


def _rescaled(rule: Callable[..., Term], position: int, *arguments: Any) -> Quantized:
    """The result's scale and zero point are at `position`."""
    operands = list(map(dequantized, arguments))
    quantizer = Quantizer(operands.pop(position), operands.pop(position))
    return requantized(rule(*operands), quantizer, arguments[0].term.dtype)


_RULES: dict[str, Callable[..., Any]] = {
    "size len numel view reshape flatten squeeze unsqueeze permute transpose": _on_integers,
    "slice select narrow chunk split split_with_sizes contiguous clone": _on_integers,
    "expand repeat dropout max_pool1d max_pool2d max_pool3d": _on_integers,
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": _on_integers,
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": _on_integers,
    "reflection_pad1d reflection_pad2d reflection_pad3d": _on_integers,
    "channel_shuffle pixel_shuffle pixel_unshuffle": _shuffled,
    "relu relu6 hardtanh clamp": _clamped,
    "avg_pool1d avg_pool2d avg_pool3d": _on_steps,
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d upsample_bilinear2d": _on_levels,
    "leaky_relu threshold gelu": _on_values,
    "constant_pad_nd": _padded,
    "sigmoid hardsigmoid": partial(_within, 0.0, 1.0),
    "tanh": partial(_within, -1.0, 1.0),
}
for _names, _rule in _RULES.items():
    for _name in _names.split():
        lowers_quantized(_name)(partial(_rule, _name))


def _batch_norm(*arguments: Any) -> Any:
    """Its decomposition rounds as the kernel does."""
    *tensors, eps = arguments
    return _decomposed("batch_norm", *tensors, False, 0.0, eps, False)


# With the position of the result's scale.
_THROUGH_FLOATS: dict[str, tuple[Callable[..., Term], int]] = {
    **{name: (rule_named(name), 1) for name in ("hardswish", "sigmoid", "elu", "celu")},
    "softmax": (rule_named("softmax"), 2),
    "leaky_relu": (lambda x, slope, inplace: rule_named("leaky_relu")(x, slope), 3),
    "layer_norm": (rule_named("layer_norm"), 5),
    "group_norm": (rule_named("group_norm"), 5),
    "instance_norm": (lambda x, *rest: rule_named("group_norm")(x, x.shape[1], *rest), 4),
}
for _rank in ("", "1d", "2d", "3d"):
    _THROUGH_FLOATS[f"batch_norm{_rank}"] = _batch_norm, 6
    _THROUGH_FLOATS[f"batch_norm{_rank}_relu"] = lambda *x: maximum(0, _batch_norm(*x)), 6
for _name, (_function, _position) in _THROUGH_FLOATS.items():
    lowers_quantized(f"quantized::{_name}")(partial(_rescaled, _function, _position))


@lowers_quantized("pad")
def pad(x: Quantized, amounts: list[Any], mode: str, value: float | None) -> Quantized:
    if mode == "constant":
        return _padded("constant_pad_nd", x, amounts, value or 0)
    return Quantized(_decomposed("pad", x.term, amounts, mode, value), x.quantizer)


@lowers_quantized("mean")
def mean(x: Quantized, *options: Any) -> Quantized:
    return _on_levels("mean", x, *options[:-1])


@lowers_quantized("quantized::relu6")
def relu6(x: Quantized, inplace: bool) -> Quantized:
    return _clamped("relu6", x)


def _product(
    multiply: Callable[..., Term], left: Quantized, right: Quantized, scale: float, zero: int
) -> Quantized:
    unit = unit_of_products(left.quantizer, right.quantizer, scale)
    steps = multiply(centered(left), centered(right)) * unit
    return from_steps(steps, Quantizer(scale, zero), left.term.dtype)


@lowers_quantized("quantized::prelu")
def prelu(x: Quantized, weight: Quantized, scale: float, zero: int) -> Quantized:
    one = steps_of_one(weight.quantizer, weight.term.dtype)

    def multiply(steps: Term, slopes: Term) -> Term:
        return select(steps > 0, steps * one, _decomposed("prelu", steps, slopes))

    return _product(multiply, x, weight, scale, zero)


def _concatenated(
    tensors: list[Quantized], dim: int, scale: float | None = None, zero_point: int | None = None
) -> Quantized:
    first = tensors[0].quantizer
    quantizer = Quantizer(
        scale or first.scale, first.zero_point if zero_point is None else zero_point
    )

    def converted(x: Quantized) -> Term:
        is_alike = vars(x.quantizer) == vars(quantizer)
        return (x if is_alike else requantized(dequantized(x), quantizer, x.term.dtype)).term

    return Quantized(rule_named("cat")(list(map(converted, tensors)), dim), quantizer)


def _add_number(x: Quantized, number: Any) -> Quantized:
    shift, factor, result = after_adding(x.quantizer, x.term.dtype, known_number(number))
    return from_steps((centered(x) + shift) * factor, result, x.term.dtype)


def _multiply_by_number(x: Quantized, number: Any) -> Quantized:
    sign, result = after_multiplying(x.quantizer, x.term.dtype, known_number(number))
    return from_steps(centered(x) * sign, result, x.term.dtype)


def _add(x: Quantized, other: Any, *result: Any) -> Quantized:
    return _rescaled(rule_named("add"), 2, x, other, *result) if result else _add_number(x, other)


def _multiply(x: Quantized, other: Any, *result: Any) -> Quantized:
    return _product(operator.mul, x, other, *result) if result else _multiply_by_number(x, other)


def _with_relu(name: str, rule: Callable[..., Quantized]) -> None:
    lowers_quantized(f"quantized::{name}")(rule)
    lowers_quantized(f"quantized::{name}_relu")(lambda *x: _clamped("relu", rule(*x)))


_with_relu("add", _add)
_with_relu("add_scalar", _add_number)
_with_relu("mul", _multiply)
_with_relu("mul_scalar", _multiply_by_number)
_with_relu("cat", _concatenated)
lowers_quantized("quantized::matmul")(partial(_product, matmul))
lowers_quantized("cat")(_concatenated)
