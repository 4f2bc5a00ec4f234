"""Losses that compare tensors element by element, or vector by vector."""

import math
from typing import Any

from ...errors import ExecutionError
from ..dispatch import Aten
from ..layouts import like_first
from ..registry import composite
from .distances import pairwise_distance

NONE, MEAN, SUM = range(3)

_PAIR = "Tensor self, Tensor target"
_RANKED = "Tensor input1, Tensor input2, Tensor target, float margin=0., int reduction=1"


def reduced(aten: Aten, losses: Any, reduction: int) -> Any:
    if reduction == MEAN:
        return aten.mean(losses)
    return aten.sum(losses) if reduction == SUM else losses


def _weighted(aten: Aten, losses: Any, weight: Any) -> Any:
    return losses if weight is None else aten.mul(losses, weight)


def _hinge(aten: Aten, x: Any, margin: float) -> Any:
    return aten.clamp_min(aten.add(x, margin), 0)


@composite(f"aten::l1_loss({_PAIR}, int reduction=1) -> Tensor")
def l1_loss(aten: Aten, x: Any, target: Any, reduction: int) -> Any:
    return reduced(aten, aten.abs(aten.sub(x, target)), reduction)


@composite(f"aten::mse_loss({_PAIR}, int reduction=1) -> Tensor")
def mse_loss(aten: Aten, x: Any, target: Any, reduction: int) -> Any:
    error = aten.sub(x, target)
    return reduced(aten, aten.mul(error, error), reduction)


def _huber(aten: Aten, x: Any, target: Any, delta: float) -> Any:
    error = aten.sub(x, target)
    capped = aten.hardtanh(error, -delta, delta)  # Its slope at the bounds is torch's here too.
    return aten.mul(capped, aten.sub(error, aten.mul(capped, 0.5)))


@composite(f"aten::huber_loss({_PAIR}, int reduction=1, float delta=1.) -> Tensor")
def huber_loss(aten: Aten, x: Any, target: Any, reduction: int, delta: float) -> Any:
    if delta <= 0:
        raise ExecutionError("huber_loss does not support non-positive values for delta")
    return reduced(aten, _huber(aten, x, target, delta), reduction)


@composite(f"aten::smooth_l1_loss({_PAIR}, int reduction=1, float beta=1.) -> Tensor")
def smooth_l1_loss(aten: Aten, x: Any, target: Any, reduction: int, beta: float) -> Any:
    if beta < 0:
        raise ExecutionError("smooth_l1_loss does not support negative values for beta")
    if beta == 0:
        return l1_loss(aten, x, target, reduction)
    return reduced(aten, aten.div(_huber(aten, x, target, beta), beta), reduction)


@composite(f"aten::soft_margin_loss({_PAIR}, int reduction=1) -> Tensor")
def soft_margin_loss(aten: Aten, x: Any, target: Any, reduction: int) -> Any:
    return reduced(aten, aten.log1p(aten.exp(aten.neg(aten.mul(x, target)))), reduction)


@composite(f"aten::hinge_embedding_loss({_PAIR}, float margin=1., int reduction=1) -> Tensor")
def hinge_embedding_loss(aten: Aten, x: Any, target: Any, margin: float, reduction: int) -> Any:
    apart = aten.masked_fill(_hinge(aten, aten.neg(x), margin), aten.eq(target, 1), 0)
    together = aten.masked_fill(x, aten.eq(target, -1), 0)
    return reduced(aten, aten.add(apart, together), reduction)


@composite(f"aten::margin_ranking_loss({_RANKED}) -> Tensor")
def margin_ranking_loss(
    aten: Aten, first: Any, second: Any, target: Any, margin: float, reduction: int
) -> Any:
    lag = aten.mul(aten.neg(target), aten.sub(first, second))
    return reduced(aten, _hinge(aten, lag, margin), reduction)


@composite(f"aten::cosine_embedding_loss({_RANKED}) -> Tensor")
def cosine_embedding_loss(
    aten: Aten, first: Any, second: Any, target: Any, margin: float, reduction: int
) -> Any:
    def dot(left: Any, right: Any) -> Any:
        return aten.sum(aten.mul(left, right), [-1])

    squares = aten.mul(aten.add(dot(first, first), 1e-12), aten.add(dot(second, second), 1e-12))
    cosine = aten.div(dot(first, second), aten.sqrt(squares))
    together = aten.masked_fill(aten.rsub(cosine, 1), aten.ne(target, 1), 0)
    apart = aten.masked_fill(_hinge(aten, cosine, -margin), aten.ne(target, -1), 0)
    return reduced(aten, aten.add(together, apart), reduction)


@composite(
    "aten::triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1., "
    "float p=2., float eps=1e-06, bool swap=False, int reduction=1) -> Tensor"
)
def triplet_margin_loss(
    aten: Aten,
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: float,
    p: float,
    eps: float,
    swap: bool,
    reduction: int,
) -> Any:
    near = pairwise_distance(aten, anchor, positive, p, eps, False)
    far = pairwise_distance(aten, anchor, negative, p, eps, False)
    if swap:
        far = aten.minimum(far, pairwise_distance(aten, positive, negative, p, eps, False))
    return reduced(aten, _hinge(aten, aten.sub(near, far), margin), reduction)


@composite(f"aten::kl_div({_PAIR}, int reduction=1, *, bool log_target=False) -> Tensor")
def kl_div(aten: Aten, x: Any, target: Any, reduction: int, log_target: bool) -> Any:
    if log_target:
        return reduced(aten, aten.mul(aten.exp(target), aten.sub(target, x)), reduction)
    return reduced(aten, aten.sub(aten.xlogy(target, target), aten.mul(target, x)), reduction)


@composite(
    "aten::poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, "
    "int reduction) -> Tensor"
)
def poisson_nll_loss(
    aten: Aten, x: Any, target: Any, log_input: bool, full: bool, eps: float, reduction: int
) -> Any:
    rate, log_rate = (aten.exp(x), x) if log_input else (x, aten.log(aten.add(x, eps)))
    losses = aten.sub(rate, aten.mul(target, log_rate))
    if full:
        leading = aten.sub(aten.mul(target, aten.log(target)), target)
        stirling = aten.add(leading, aten.mul(aten.log(aten.mul(target, math.tau)), 0.5))
        losses = aten.add(losses, aten.masked_fill(stirling, aten.le(target, 1), 0))
    return reduced(aten, losses, reduction)


@composite(
    f"aten::binary_cross_entropy({_PAIR}, Tensor? weight=None, int reduction=1) -> Tensor",
    layout=like_first,
)
def binary_cross_entropy(aten: Aten, x: Any, target: Any, weight: Any, reduction: int) -> Any:
    log_yes = aten.clamp_min(aten.log(x), -100)
    log_no = aten.clamp_min(aten.log1p(aten.neg(x)), -100)
    losses = aten.sub(aten.mul(aten.sub(target, 1), log_no), aten.mul(target, log_yes))
    return reduced(aten, _weighted(aten, losses, weight), reduction)


@composite(
    f"aten::binary_cross_entropy_with_logits({_PAIR}, Tensor? weight=None, "
    "Tensor? pos_weight=None, int reduction=1) -> Tensor"
)
def binary_cross_entropy_with_logits(
    aten: Aten, x: Any, target: Any, weight: Any, pos_weight: Any, reduction: int
) -> Any:
    log_yes = aten.log_sigmoid(x)
    if pos_weight is not None:
        log_yes = aten.mul(log_yes, aten.add(aten.mul(aten.sub(pos_weight, 1), target), 1))
    losses = aten.sub(aten.mul(aten.rsub(target, 1), x), log_yes)
    return reduced(aten, _weighted(aten, losses, weight), reduction)
