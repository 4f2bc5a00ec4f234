"""The fused float operators that `optimize_for_mobile` leaves in a module."""

from functools import partial
from typing import Any

import numpy as np

from ...ir.objects import ScriptObject
from ...ir.types import ClassType
from ..dispatch import Aten
from ..registry import composite, op
from .packed import MOBILE_CONV, MOBILE_CONV_TRANSPOSE, MOBILE_LINEAR, pack, unpack

_LIMITS = "Scalar? output_min=None, Scalar? output_max=None"
_WINDOW = "Tensor W, Tensor? B, int[2] stride, int[2] padding"
_SPREAD = "int[2] dilation, int groups"


def _prepack(class_type: ClassType, *arguments: Any) -> ScriptObject:
    """The arguments are also the pickled state."""
    copies = (item.copy() if isinstance(item, np.ndarray | list) else item for item in arguments)
    return pack(class_type, tuple(copies))


for _name, _arguments, _class in (
    ("linear", "Tensor W, Tensor? B=None", MOBILE_LINEAR),
    ("conv2d", f"{_WINDOW}, {_SPREAD}", MOBILE_CONV),
    ("conv2d_transpose", f"{_WINDOW}, int[2] output_padding, {_SPREAD}", MOBILE_CONV_TRANSPOSE),
):
    op(f"prepacked::{_name}_clamp_prepack({_arguments}, {_LIMITS}) -> {_class.name}")(
        partial(_prepack, _class)
    )


def _clamped(aten: Aten, x: Any, low: float | None, high: float | None) -> Any:
    return x if low is None and high is None else aten.clamp(x, low, high)


@composite(f"prepacked::linear_clamp_run(Tensor X, {MOBILE_LINEAR.name} W_prepack) -> Tensor")
def linear_clamp_run(aten: Aten, x: Any, packed: ScriptObject) -> Any:
    weight, bias, low, high = unpack(packed)
    return _clamped(aten, aten.linear(x, weight, bias), low, high)


@composite(f"prepacked::conv2d_clamp_run(Tensor X, {MOBILE_CONV.name} W_prepack) -> Tensor")
def conv2d_clamp_run(aten: Aten, x: Any, packed: ScriptObject) -> Any:
    *arguments, low, high = unpack(packed)
    return _clamped(aten, aten.conv2d(x, *arguments), low, high)


@composite(
    f"prepacked::conv2d_transpose_clamp_run(Tensor X, {MOBILE_CONV_TRANSPOSE.name} W_prepack)"
    " -> Tensor"
)
def conv2d_transpose_clamp_run(aten: Aten, x: Any, packed: ScriptObject) -> Any:
    *arguments, dilation, groups, low, high = unpack(packed)
    return _clamped(aten, aten.conv_transpose2d(x, *arguments, groups, dilation), low, high)


@composite(
    "aten::_add_relu.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
    "aten::_add_relu.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
    inplace=True,
    out=True,
)
def add_relu(aten: Aten, x: Any, other: Any, alpha: float) -> Any:
    return aten.relu(aten.add(x, other, alpha=alpha))
