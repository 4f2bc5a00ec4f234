"""Running sums, products and extremes along one axis."""

import numpy as np

from ...errors import UnsupportedOperatorError
from ...ir.dtypes import INT64, Tensor
from ..checks import widened, wrap_dim
from ..registry import op
from .operands import INEXACT, ORDERED, cast
from .sums import as_accumulated, doubled


def _scan(combine: np.ufunc, tensor: Tensor, dim: int) -> Tensor:
    values = np.atleast_1d(widened(tensor))
    running = combine.accumulate(values, wrap_dim(dim, tensor.ndim), doubled(values.dtype))
    return np.ascontiguousarray(cast(running, tensor.dtype)).reshape(tensor.shape)


@op("aten::cumsum(Tensor self, int dim, *, int? dtype=None) -> Tensor", inplace=True, out=True)
def running_sum(tensor: Tensor, dim: int, dtype: int | None) -> Tensor:
    return _scan(np.add, as_accumulated(tensor, dtype), dim)


@op("aten::cumprod(Tensor self, int dim, *, int? dtype=None) -> Tensor", inplace=True, out=True)
def running_product(tensor: Tensor, dim: int, dtype: int | None) -> Tensor:
    return _scan(np.multiply, as_accumulated(tensor, dtype), dim)


@op("aten::logcumsumexp(Tensor self, int dim) -> Tensor", out=True)
def running_log_sum_exp(tensor: Tensor, dim: int) -> Tensor:
    if INEXACT.admit(tensor.dtype).kind == "c":
        raise UnsupportedOperatorError("aten::logcumsumexp of complex tensors is not supported")
    return _scan(np.logaddexp, tensor, dim)


def _running_extreme(name: str, combine: np.ufunc) -> None:
    @op(
        f"aten::{name}(Tensor self, int dim) -> (Tensor values, Tensor indices)",
        out=("values", "indices"),
    )
    def kernel(tensor: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        ORDERED.admit(tensor.dtype)
        best, axis = _scan(combine, tensor, dim), wrap_dim(dim, tensor.ndim)
        takes_lead = np.atleast_1d((tensor == best) | np.isnan(tensor))
        positions: Tensor = np.indices(takes_lead.shape, INT64, sparse=True)[axis]
        return best, _scan(np.maximum, takes_lead * positions, dim).reshape(tensor.shape)


_running_extreme("cummax", np.maximum)
_running_extreme("cummin", np.minimum)
