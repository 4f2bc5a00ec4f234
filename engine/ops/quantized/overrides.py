"""What the ordinary operators do when their first argument is quantized.

Most views need no rule, because they keep the quantizer. An operator that computes and has no rule
here is refused by the tensor itself.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import FLOAT32, Tensor
from ...ir.operators import Kernel, Operator, refine
from .tensor import (
    STORAGE_BY_CODE,
    QuantizedTensor,
    Quantizer,
    centered,
    dequantize,
    from_steps,
    integers_of,
    quantize,
    quantizer_of,
    requantize,
    rounded,
    with_quantizer,
)

Rule = Callable[..., Any]  # takes the ordinary kernel, then the operator's arguments


def _on_integers(kernel: Kernel, x: Tensor, *arguments: Any) -> Tensor:
    """For operators that only pick or move elements."""
    return with_quantizer(kernel(integers_of(x), *arguments), quantizer_of(x))


def _on_steps(kernel: Kernel, x: Tensor, *arguments: Any) -> Tensor:
    """For operators that commute with scaling."""
    return from_steps(kernel(centered(x), *arguments), quantizer_of(x), x.dtype)


def _on_levels(kernel: Kernel, x: Tensor, *arguments: Any) -> Tensor:
    """For averages in which torch rounds ties to an even integer, not to an even step."""
    return rounded(kernel(integers_of(x).astype(FLOAT32), *arguments), quantizer_of(x), x.dtype)


def _on_values(kernel: Kernel, x: Tensor, *arguments: Any) -> Tensor:
    return requantize(kernel(dequantize(x), *arguments), quantizer_of(x), x.dtype)


def _as_input(kernel: Kernel, x: Tensor, *arguments: Any) -> Tensor:
    """For clamps and pads, whose limit or fill torch rounds as it does an input."""
    return quantize(kernel(dequantize(x), *arguments), quantizer_of(x), x.dtype)


def _within(low: float, high: float, kernel: Kernel, x: Tensor) -> Tensor:
    """For activations with a known range, which the integers are made to span."""
    limits = np.iinfo(x.dtype)
    scale = (high - low) / 2**limits.bits
    quantizer = Quantizer(scale, limits.min - round(low / scale))
    return requantize(kernel(dequantize(x)), quantizer, x.dtype)


def _filled(kernel: Kernel, x: Tensor, *arguments: Any) -> Tensor:
    """The last argument is the value."""
    *others, value = arguments
    real = dequantize(value) if type(value) is QuantizedTensor else np.asarray(value, FLOAT32)
    stored = integers_of(quantize(real, quantizer_of(x), x.dtype))
    return _on_integers(kernel, x, *others, stored)


def _copied(kernel: Kernel, x: Tensor, source: Tensor, *options: Any) -> Tensor:
    """A source that is quantized brings its quantizer."""
    if type(source) is not QuantizedTensor:
        source = quantize(np.asarray(source, FLOAT32), quantizer_of(x), x.dtype)
    return with_quantizer(kernel(integers_of(x), integers_of(source), *options), source.quantizer)


def _in_place(rule: Rule, kernel: Kernel, x: QuantizedTensor, *arguments: Any) -> Tensor:
    result = rule(kernel, x, *arguments)
    integers_of(x)[...] = integers_of(result)
    x.quantizer = result.quantizer
    return x


def _dtype_code(kernel: Kernel, x: Tensor) -> int:
    return next(code for code, dtype in STORAGE_BY_CODE.items() if dtype == x.dtype)


def _with_rule(rule: Rule, operator: Operator) -> Operator:
    kernel = operator.kernel

    def dispatch(x: Any, *arguments: Any) -> Any:
        if type(x) is QuantizedTensor:
            return rule(kernel, x, *arguments)
        return kernel(x, *arguments)

    return replace(operator, kernel=dispatch, expression=None)


def _joining_quantized(operator: Operator) -> Operator:
    kernel = operator.kernel

    def dispatch(tensors: list[Tensor], *arguments: Any) -> Any:
        if not tensors or type(first := tensors[0]) is not QuantizedTensor:
            return kernel(tensors, *arguments)
        joined = kernel(list(map(dequantize, tensors)), *arguments)
        return requantize(joined, first.quantizer, first.dtype)

    return replace(operator, kernel=dispatch)


def _of_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


_WITH_IN_PLACE_FORMS: dict[str, Rule] = {
    "relu": _on_steps,
    **dict.fromkeys(["leaky_relu", "threshold", "gelu"], _on_values),
    **dict.fromkeys(["relu6", "hardtanh", "clamp"], _as_input),
    **dict.fromkeys(["sigmoid", "hardsigmoid"], partial(_within, 0.0, 1.0)),
    "tanh": partial(_within, -1.0, 1.0),
    **dict.fromkeys(["fill", "masked_fill"], _filled),
    "copy": _copied,
}
_MOVING = _of_each_rank("max_pool{}d", "upsample_nearest{}d", "_upsample_nearest_exact{}d")
_MOVING += ["contiguous", "clone", "channel_shuffle", "pixel_shuffle", "pixel_unshuffle", "repeat"]
_MOVING += ["expand", "as_strided", "unfold", "empty_like"]
_AVERAGING = [*_of_each_rank("adaptive_avg_pool{}d"), "upsample_bilinear2d", "mean"]
_RULES: dict[str, Rule] = {
    **_WITH_IN_PLACE_FORMS,
    **{f"{name}_": partial(_in_place, rule) for name, rule in _WITH_IN_PLACE_FORMS.items()},
    **dict.fromkeys(_MOVING, _on_integers),
    **dict.fromkeys(_AVERAGING, _on_levels),
    **dict.fromkeys(_of_each_rank("avg_pool{}d"), _on_steps),
    "constant_pad_nd": _as_input,
}

for _name, _rule in _RULES.items():
    refine(f"aten::{_name}", partial(_with_rule, _rule))
refine("prim::dtype", partial(_with_rule, _dtype_code))
refine("aten::cat", _joining_quantized)
refine("aten::stack", _joining_quantized)
