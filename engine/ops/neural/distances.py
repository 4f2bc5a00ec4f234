"""Distances and similarities between vectors."""

from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import Tensor
from ..checks import check_allocation
from ..dispatch import Aten, aten
from ..promotion import math_type, promote_types
from ..registry import composite, op
from .arrays import check_rank_among, converted


@composite("aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor")
def cosine_similarity(aten: Aten, left: Any, right: Any, dim: int, eps: float) -> Any:
    dtype = promote_types(left.dtype, right.dtype)

    def direction(x: Any) -> Any:
        x = converted(aten, x, math_type(dtype))
        return aten.div(x, aten.clamp_min(aten.linalg_vector_norm(x, 2, [dim], True), eps))

    left, right = aten.broadcast_tensors([left, right])
    return converted(aten, aten.sum(aten.mul(direction(left), direction(right)), [dim]), dtype)


@composite(
    "aten::pairwise_distance(Tensor x1, Tensor x2, float p=2., float eps=1e-06, "
    "bool keepdim=False) -> Tensor"
)
def pairwise_distance(
    aten: Aten, left: Any, right: Any, p: float, eps: float, keepdim: bool
) -> Any:
    return aten.linalg_vector_norm(aten.add(aten.sub(left, right), eps), p, [-1], keepdim)


@op("aten::pdist(Tensor self, float p=2.) -> Tensor")
def pdist(x: Tensor, p: float) -> Any:
    check_rank_among("pdist", x, 2)
    if p < 0:
        raise ExecutionError("pdist only supports non-negative p values")
    check_allocation((len(x) ** 2 // 2, max(x.shape[1], 1)), x.dtype)
    first, second = np.triu_indices(len(x), 1)
    if not x.size:
        return np.zeros(len(first), x.dtype)
    return aten.linalg_vector_norm(x[first] - x[second], p, [1])
