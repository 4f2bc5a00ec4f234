"""Operators that are random only in training mode."""

from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.context import KernelContext
from ...ir.dtypes import BOOL, Tensor
from ...ir.operators import Effects
from ..checks import check_min_rank, widened
from ..laying_out import laid_out
from ..layouts import like_first
from ..registry import op
from .operands import FLOATS, cast
from .random import generator_of, uniform

_SELU_SATURATION = 1.7580993408473766


def _keep_mask(context: KernelContext, shape: tuple[int, ...], p: float) -> Any:
    return generator_of(context).uniform(int(np.prod(shape))).reshape(shape) < 1 - p


def _dropout(name: str, *, whole_channels: bool, keeps_variance: bool) -> None:
    @op(
        f"aten::{name}(Tensor input, float p, bool train) -> Tensor",
        effects=Effects(aliases=("input",), random=True, only_if=("train",)),
        takes_context=True,
        inplace=True,
    )
    def kernel(context: KernelContext, tensor: Tensor, p: float, train: bool) -> Tensor:
        if not 0 <= p <= 1:
            raise ExecutionError(f"dropout probability has to be between 0 and 1, but got {p}")
        if not train or p == 0 or tensor.size == 0:
            return tensor
        if p == 1:
            return cast(widened(tensor) * 0, tensor.dtype)
        FLOATS.admit(tensor.dtype)
        check_min_rank(2 * whole_channels, tensor)
        shape = tensor.shape[:2] + (1,) * (tensor.ndim - 2) if whole_channels else tensor.shape
        keep = _keep_mask(context, shape, p)
        if keeps_variance:
            scale = ((_SELU_SATURATION**2 * p + 1) * (1 - p)) ** -0.5
            saturated = widened(tensor) * keep - _SELU_SATURATION * ~keep
            dropped = scale * (saturated + _SELU_SATURATION * p)
        else:
            dropped = widened(tensor) * keep / (1 - p)
        result: Tensor = laid_out(cast(dropped, tensor.dtype), like_first, [tensor])
        return result


_dropout("dropout", whole_channels=False, keeps_variance=False)
_dropout("feature_dropout", whole_channels=True, keeps_variance=False)
_dropout("alpha_dropout", whole_channels=False, keeps_variance=True)
_dropout("feature_alpha_dropout", whole_channels=True, keeps_variance=True)


@op(
    "aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
    effects=Effects(random=True),
    takes_context=True,
    layout=like_first,
)
def dropout_with_mask(
    context: KernelContext, tensor: Tensor, p: float, train: bool | None
) -> tuple[Tensor, Tensor]:
    if train is False:
        return tensor.copy("K"), np.ones(tensor.shape, BOOL)
    keep = np.asarray(_keep_mask(context, tensor.shape, p))
    return cast(widened(tensor) * keep * (1 / (1 - p) if p < 1 else 0), tensor.dtype), keep


@op(
    "aten::rrelu(Tensor self, Scalar lower=0.125, Scalar upper=0.3333333333333333,"
    " bool training=False, Generator? generator=None) -> Tensor",
    effects=Effects(random=True, only_if=("training",)),
    takes_context=True,
    inplace=True,
)
def randomized_relu(
    context: KernelContext, tensor: Tensor, lower: float, upper: float, training: bool, own: Any
) -> Tensor:
    FLOATS.admit(tensor.dtype)
    values, slope = widened(tensor), (lower + upper) / 2
    slopes = uniform(own or generator_of(context), values, lower, upper) if training else slope
    return cast(np.where(values > 0, values, values * slopes), tensor.dtype)
