"""Losses whose targets are class labels: cross entropy, margins and CTC."""

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import INT64, UINT8, Tensor, is_floating
from ..checks import check_allocation, widened
from ..dispatch import aten
from ..registry import op
from .arrays import check_floating, check_rank_among
from .embedding import check_ids
from .losses import MEAN, NONE

_LABELLED = (
    "Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int ignore_index=-100"
)
_CTC_OPTIONS = "int blank=0, int reduction=1, bool zero_infinity=False"


def _reduced(losses: Tensor, reduction: int, like: Tensor, weights: Tensor | None = None) -> Tensor:
    """A mean divides by the sum of `weights`, if the losses were weighted."""
    if reduction == NONE:
        return np.asarray(losses, like.dtype)
    count = losses.size if weights is None else weights.sum()
    return np.asarray(losses.sum() / (count if reduction == MEAN else 1), like.dtype)


def _classes_last(x: Tensor) -> Tensor:
    check_floating("a loss", x)
    return np.moveaxis(widened(x), min(x.ndim - 1, 1), -1)


def _class_weights(scores: Tensor, weight: Tensor | None) -> Tensor:
    classes = scores.shape[-1]
    if weight is not None and weight.shape != (classes,):
        raise ExecutionError(f"expected a weight for each of {classes} classes")
    return np.ones(classes, scores.dtype) if weight is None else widened(weight)


def _labels(scores: Tensor, target: Tensor) -> Tensor:
    if scores.ndim == 1 and target.size == 1:
        target = target.reshape(())
    if target.shape != scores.shape[:-1] or target.dtype not in (INT64, UINT8):
        raise ExecutionError(f"expected int64 targets of size {list(scores.shape[:-1])}")
    return target.astype(INT64, copy=False)


def _at_labels(scores: Tensor, labels: Tensor) -> Tensor:
    check_ids(labels, scores.shape[-1])
    return np.take_along_axis(scores, labels[..., None], -1)


@op(*(f"aten::nll_loss{suffix}({_LABELLED}) -> Tensor" for suffix in ("", "2d", "_nd")))
def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float = 0.0,
) -> Tensor:
    scores = _classes_last(x)
    labels, class_weights = _labels(scores, target), _class_weights(scores, weight)
    is_counted = labels != ignore_index
    labels = np.where(is_counted, labels, 0)
    losses = -_at_labels(scores, labels)[..., 0] * class_weights[labels]
    if label_smoothing:
        uniform_losses = -(scores * class_weights).mean(axis=-1)
        losses = (1 - label_smoothing) * losses + label_smoothing * uniform_losses
    return _reduced(
        np.where(is_counted, losses, 0), reduction, x, class_weights[labels] * is_counted
    )


@op(f"aten::cross_entropy_loss({_LABELLED}, float label_smoothing=0.) -> Tensor")
def cross_entropy_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Tensor:
    log_probabilities = aten.log_softmax(x, min(x.ndim - 1, 1))
    if target.shape != x.shape or not is_floating(target.dtype):
        return nll_loss(log_probabilities, target, weight, reduction, ignore_index, label_smoothing)
    scores = _classes_last(log_probabilities)
    wanted = _classes_last(target) * (1 - label_smoothing) + label_smoothing / scores.shape[-1]
    return _reduced(-(scores * wanted * _class_weights(scores, weight)).sum(axis=-1), reduction, x)


@op(
    "aten::multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, "
    "Tensor? weight=None, int reduction=1) -> Tensor"
)
def multi_margin_loss(
    x: Tensor, target: Tensor, p: float, margin: float, weight: Tensor | None, reduction: int
) -> Tensor:
    check_rank_among("multi_margin_loss", x, 0, 1, 2)
    if p not in (1, 2):
        raise ExecutionError("multi_margin_loss supports only p=1 and p=2")
    scores = _classes_last(np.atleast_2d(x))
    labels = _labels(scores, target.ravel())
    violations = np.maximum(margin - _at_labels(scores, labels) + scores, 0) ** p
    np.put_along_axis(violations, labels[:, None], 0, -1)
    losses = violations.mean(axis=-1) * _class_weights(scores, weight)[labels]
    return _reduced(losses.reshape(target.shape), reduction, x)


@op("aten::multilabel_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor")
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    check_rank_among("multilabel_margin_loss", x, 0, 1, 2)
    scores, labels = _classes_last(np.atleast_2d(x)), np.atleast_2d(target)
    if labels.shape != scores.shape:
        raise ExecutionError(f"expected targets of size {list(x.shape)}")
    classes = scores.shape[1]
    check_allocation((scores.size, classes), scores.dtype)
    is_listed = np.logical_and.accumulate(labels >= 0, axis=1)  # a negative label ends the list
    labels = np.where(is_listed, labels, 0)
    check_ids(labels, classes)
    is_other = ~((labels[..., None] == np.arange(classes)) & is_listed[..., None]).any(axis=1)
    margins = 1 - np.take_along_axis(scores, labels, 1)[..., None] + scores[:, None]
    is_violation = is_listed[..., None] & is_other[:, None] & (margins > 0)
    losses = margins.sum(axis=(1, 2), where=is_violation) / classes
    return _reduced(losses.reshape(x.shape[:-1]), reduction, x)


def _interleave_blanks(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """One row for each target sequence, with a blank before, between and after its labels."""
    is_label = np.arange(lengths.max(initial=0)) < lengths[:, None]
    paths = np.full((len(lengths), 2 * is_label.shape[1] + 1), blank)
    is_padded = targets.ndim == 2
    paths[:, 1::2][is_label] = targets[:, : is_label.shape[1]][is_label] if is_padded else targets
    return paths


def _path_log_likelihoods(scores: Tensor, paths: Tensor, steps: Tensor) -> Tensor:
    """CTC's forward pass. Column `s + 2` is the chance to end at position `s` of the path."""
    batch, width = paths.shape
    may_skip = np.zeros(paths.shape, bool)
    may_skip[:, 2:] = paths[:, 2:] != paths[:, :-2]
    alpha = np.full((batch, width + 2), -np.inf)
    alpha[:, 2] = 0
    for step, step_scores in enumerate(scores[: steps.max(initial=0)]):
        arrived = np.logaddexp(alpha[:, 2:], alpha[:, 1:-1])
        arrived = np.logaddexp(arrived, np.where(may_skip, alpha[:, :-2], -np.inf))
        arrived += np.take_along_axis(step_scores, paths, 1)
        np.copyto(alpha[:, 2:], arrived, where=(step < steps)[:, None])
    return alpha


@op(
    "aten::ctc_loss.IntList(Tensor log_probs, Tensor targets, int[] input_lengths, "
    f"int[] target_lengths, {_CTC_OPTIONS}) -> Tensor",
    "aten::ctc_loss.Tensor(Tensor log_probs, Tensor targets, Tensor input_lengths, "
    f"Tensor target_lengths, {_CTC_OPTIONS}) -> Tensor",
)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | list[int],
    target_lengths: Tensor | list[int],
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    check_rank_among("ctc_loss", log_probs, 2, 3)
    scores = widened(log_probs if log_probs.ndim == 3 else log_probs[:, None])
    steps, lengths = np.ravel(input_lengths), np.ravel(target_lengths)
    if not len(steps) == len(lengths) == scores.shape[1]:
        raise ExecutionError("ctc_loss needs an input length and a target length for each sample")
    check_ids(steps, len(scores) + 1)
    check_ids(lengths, targets.shape[-1] + 1)
    paths = _interleave_blanks(targets, lengths, blank)
    check_ids(paths, scores.shape[2])
    alpha, samples = _path_log_likelihoods(scores, paths, steps), np.arange(len(paths))
    losses = -np.logaddexp(alpha[samples, 2 * lengths + 2], alpha[samples, 2 * lengths + 1])
    if zero_infinity:
        losses[losses == np.inf] = 0
    if reduction == MEAN:
        losses /= np.maximum(lengths, 1)
    return _reduced(losses.reshape(log_probs.shape[1:-1]), reduction, log_probs)
