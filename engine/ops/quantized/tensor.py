"""Quantized tensors: integers that stand for `(q - zero_point) * scale`."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ...errors import ExecutionError, UnsupportedOperatorError
from ...ir.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8, DType, Tensor

STORAGE_BY_CODE = {12: INT8, 13: UINT8, 14: INT32}  # qint8, quint8 and qint32


@dataclass(frozen=True, eq=False)
class Quantizer:
    """One scale and zero point for a whole tensor, or a vector of each along `axis`."""

    scale: Any
    zero_point: Any
    axis: int | None = None

    def broadcast(self, ndim: int) -> tuple[Tensor, Tensor]:
        """The scale and zero point as float32, shaped for a tensor with `ndim` axes."""
        shape = () if self.axis is None else (-1, *[1] * (ndim - self.axis - 1))
        scale, zero_point = np.asarray(self.scale, FLOAT32), np.asarray(self.zero_point, FLOAT32)
        return scale.reshape(shape), zero_point.reshape(shape)


class QuantizedTensor(np.ndarray[Any, Any]):
    """Views and copies keep the quantizer. Arithmetic is refused: it would ignore the scale."""

    quantizer: Quantizer

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, QuantizedTensor):
            if source.quantizer.axis is not None and source.shape != self.shape:
                raise ExecutionError("a tensor that is quantized per channel can't be reshaped")
            self.quantizer = source.quantizer

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedOperatorError("this operator does not support quantized tensors")

    def item(self, *index: Any) -> Any:
        return dequantize(self).item(*index)

    def __reduce__(self) -> tuple[Any, ...]:
        return with_quantizer, (integers_of(self), self.quantizer)

    def __repr__(self) -> str:
        return f"QuantizedTensor({dequantize(self)})"


def make_quantized(
    int_data: Tensor, scale: Any, zero_point: Any, axis: int | None = None
) -> QuantizedTensor:
    """View int8, uint8 or int32 data as quantized. With `axis`, the parameters are vectors."""
    if int_data.dtype not in STORAGE_BY_CODE.values():
        raise ExecutionError(f"a quantized tensor can't be stored as {int_data.dtype}")
    if axis is None:
        return with_quantizer(int_data, Quantizer(float(scale), int(zero_point)))
    scale, zero_point = np.asarray(scale), np.asarray(zero_point)
    is_axis = 0 <= axis < int_data.ndim
    if not (is_axis and scale.shape == zero_point.shape == (int_data.shape[axis],)):
        raise ExecutionError(f"expected a scale and a zero point for each channel of axis {axis}")
    return with_quantizer(int_data, Quantizer(scale, zero_point, axis))


def with_quantizer(integers: Tensor, quantizer: Quantizer) -> QuantizedTensor:
    tensor = integers.view(QuantizedTensor)
    tensor.quantizer = quantizer
    return tensor


def integers_of(x: Tensor) -> Tensor:
    return x.view(np.ndarray)


def quantizer_of(x: Tensor) -> Quantizer:
    if not isinstance(x, QuantizedTensor):
        raise ExecutionError(f"expected a quantized tensor, but got one of {x.dtype}")
    return x.quantizer


def centered(x: Tensor) -> Tensor:
    """The integers less their zero point, as float32."""
    _, zero_point = quantizer_of(x).broadcast(x.ndim)
    return np.asarray(np.subtract(integers_of(x), zero_point, dtype=FLOAT32))


def dequantize(x: Tensor) -> Tensor:
    values = centered(x)
    values *= quantizer_of(x).broadcast(x.ndim)[0]
    return values


def rounded(shifted: Tensor, quantizer: Quantizer, dtype: DType) -> QuantizedTensor:
    """Quantize values that are already divided by the scale and moved by the zero point."""
    limits, whole = np.iinfo(dtype), np.rint(shifted)
    if dtype == INT32:
        whole = whole.astype(FLOAT64)  # float32 would round the upper limit up
    return with_quantizer(np.asarray(whole.clip(limits.min, limits.max), dtype), quantizer)


def from_steps(steps: Tensor, quantizer: Quantizer, dtype: DType) -> QuantizedTensor:
    """Quantize values that are already divided by the scale. Ties round to an even step."""
    return rounded(np.rint(steps) + quantizer.broadcast(steps.ndim)[1], quantizer, dtype)


def requantize(values: Tensor, quantizer: Quantizer, dtype: DType) -> QuantizedTensor:
    """Round as torch does for the result of an operator."""
    return from_steps(values * (1 / quantizer.broadcast(values.ndim)[0]), quantizer, dtype)


def quantize(values: Tensor, quantizer: Quantizer, dtype: DType) -> QuantizedTensor:
    """Round as torch does for an input: after one fused multiply-add, which float64 imitates."""
    scale, zero_point = quantizer.broadcast(values.ndim)
    shifted = np.multiply(values, 1 / scale, dtype=FLOAT64) + zero_point
    return rounded(shifted.astype(FLOAT32), quantizer, dtype)
