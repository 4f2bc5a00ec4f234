"""Table look-ups: embeddings, bags of them, and one-hot codes."""

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import INT32, INT64, Tensor
from ...ir.operators import Effects
from ..checks import check_allocation, widened
from ..registry import check_writable, op
from .arrays import allocate, check_floating, check_rank_among

SUM, MEAN, MAX = range(3)

_BAG = "Tensor weight, Tensor indices, Tensor offsets"
_BAG_OPTIONS = (
    "bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
    "Tensor? per_sample_weights=None, bool include_last_offset=False"
)
_BAG_RESULTS = "(Tensor, Tensor, Tensor, Tensor)"


def check_ids(ids: Tensor, count: int) -> None:
    """Unlike a subscript, an id may not be negative."""
    if ids.dtype not in (INT64, INT32):
        raise ExecutionError(f"expected indices of type int64 or int32, but got {ids.dtype}")
    if ids.size and not (ids.min() >= 0 and ids.max() < count):
        culprit = ids[(ids < 0) | (ids >= count)][0]
        raise ExecutionError(f"index out of range: {culprit} is not among 0 to {count - 1}")


@op(
    "aten::embedding(Tensor weight, Tensor indices, int padding_idx=-1, "
    "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor"
)
def embedding(weight: Tensor, indices: Tensor, *_gradient_options: int) -> Tensor:
    check_rank_among("the weight of an embedding", weight, 2)
    check_ids(indices, len(weight))
    check_allocation((indices.size, weight.shape[1]), weight.dtype)
    return weight.take(indices, axis=0)


@op(
    "aten::embedding_renorm_(Tensor(a!) self, Tensor indices, float max_norm, float norm_type)"
    " -> Tensor(a!)",
    "aten::_no_grad_embedding_renorm_(Tensor(a!) weight, Tensor input, float max_norm, "
    "float norm_type) -> Tensor(a!)",
)
def embedding_renorm_(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    check_writable(weight)
    used = np.unique(indices)
    rows = widened(weight[used])
    norms = np.linalg.vector_norm(rows, axis=1, keepdims=True, ord=norm_type)
    weight[used] = np.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return weight


def _bag_lengths(offsets: Tensor, count: int, include_last_offset: bool) -> Tensor:
    check_rank_among("the offsets of embedding_bag", offsets, 1)
    bounds = offsets if include_last_offset else np.append(offsets, count)
    lengths = np.diff(bounds)
    if offsets.size and (offsets[0] != 0 or offsets[-1] > count or (lengths < 0).any()):
        raise ExecutionError(f"offsets must rise from 0 to at most {count}, the number of indices")
    return lengths


def _reduce_bags(combine: np.ufunc, rows: Tensor, sizes: Tensor) -> Tensor:
    """Combine consecutive runs of rows. An empty bag gives zeros."""
    result = allocate((len(sizes), rows.shape[1]), rows.dtype)
    is_filled = sizes > 0
    starts = (sizes.cumsum() - sizes)[is_filled]
    result[is_filled] = combine.reduceat(rows, starts)
    if combine is np.fmax:  # torch keeps a NaN only if it comes first
        result[is_filled] = np.maximum(result[is_filled], rows[starts])
    return result


@op(
    f"aten::embedding_bag({_BAG}, {_BAG_OPTIONS}) -> {_BAG_RESULTS}",
    f"aten::embedding_bag.padding_idx({_BAG}, bool scale_grad_by_freq, int mode, bool sparse, "
    f"Tensor? per_sample_weights, bool include_last_offset, int? padding_idx) -> {_BAG_RESULTS}",
    effects=Effects(data_dependent_shape=True),
)
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The bags, then what only gradients need: each index's bag, and each bag's size twice."""
    check_floating("embedding_bag", weight)
    if per_sample_weights is not None and mode != SUM:
        raise ExecutionError("embedding_bag supports per_sample_weights only for mode='sum'")
    lengths = _bag_lengths(offsets, indices.size, include_last_offset)
    bags = np.repeat(np.arange(len(lengths)), lengths)
    ids = indices.ravel()[: len(bags)]
    rows = widened(embedding(weight, ids))
    if per_sample_weights is not None:
        rows *= widened(per_sample_weights).reshape(indices.size, 1)[: len(bags)]
    kept = slice(None) if padding_idx is None else ids != padding_idx % len(weight)
    sizes = np.bincount(bags[kept], minlength=len(lengths))
    result = _reduce_bags(np.fmax if mode == MAX else np.add, rows[kept], sizes)
    if mode == MEAN:
        result /= np.maximum(sizes, 1)[:, None]
    return result.astype(weight.dtype, copy=False), bags, sizes, sizes.copy()


@op(
    "aten::one_hot(Tensor self, int num_classes=-1) -> Tensor",
    effects=Effects(data_dependent_shape=True),
)
def one_hot(ids: Tensor, num_classes: int) -> Tensor:
    if ids.dtype != INT64:
        raise ExecutionError("one_hot is only applicable to an index tensor of type int64")
    if num_classes == -1:
        if not ids.size:
            raise ExecutionError("can not infer the number of classes from an empty tensor")
        num_classes = int(ids.max()) + 1
    check_ids(ids, num_classes)
    result = allocate((*ids.shape, num_classes), INT64)
    np.put_along_axis(result, ids[..., None], 1, axis=-1)
    return result
