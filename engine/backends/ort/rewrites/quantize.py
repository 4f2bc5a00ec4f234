"""Matrix products in 8-bit integers, for those who ask for them."""

import numpy as np

from ....ir.dtypes import FLOAT32, INT8, UINT8, Tensor
from ..builder import Operand
from ..tensors import reduce, swap_axes
from .driver import Uses

_LEAST_ELEMENTS = 1 << 16  # smaller matrices gain too little
_INPUT_LEVELS = 127
_WEIGHT_LEVELS = 63  # AVX2 adds pairs of products in 16 bits, which 127 would overflow
_LEAST_SCALE = float(np.finfo(np.float32).tiny)


def quantize_product(x: Operand, uses: Uses) -> Operand | None:
    """Weights get a scale for each column of the result, and inputs one for each row, so that a
    request's answer does not depend on the others in its batch."""
    if x.op != "Gemm" or not x.input(1).is_constant:
        return None
    onnx, rows, weight, bias = x.builder, x.source, x.input(1), x.inputs[2]
    weight = swap_axes(weight, 0, 1) if x.attributes["transB"] else weight
    held = weight.value()
    if held.size < _LEAST_ELEMENTS or not np.isfinite(held).all():
        return None

    onnx.decline_unless_finite(rows)
    largest = reduce("ReduceMax", rows.apply("Abs"), [1], True)
    row_scales = (largest / _INPUT_LEVELS).apply("Max", _LEAST_SCALE)
    one, zero_point = onnx.tensor(1, FLOAT32), onnx.tensor(_INPUT_LEVELS + 1, UINT8)
    codes = onnx.emit(
        "QuantizeLinear", rows / row_scales, one, zero_point, shape=rows.shape, dtype=UINT8
    )
    column_scales = onnx.derive(_column_scales, weight, shape=weight.shape[1:])
    weight = onnx.derive(_weight_codes, weight, column_scales, dtype=INT8)
    operands = codes, weight, one, column_scales, zero_point
    result = onnx.emit(
        "com.microsoft:MatMulIntegerToFloat", *operands, shape=x.shape, dtype=FLOAT32
    )
    return result * row_scales + bias if bias else result * row_scales


def _column_scales(weight: Tensor) -> Tensor:
    scales: Tensor = np.abs(weight).max(0) / _WEIGHT_LEVELS
    return scales.clip(min=_LEAST_SCALE)


def _weight_codes(weight: Tensor, scales: Tensor) -> Tensor:
    codes: Tensor = np.rint(weight / scales)
    return codes.astype(INT8)
