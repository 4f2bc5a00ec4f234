"""Int8 weights for matrix products."""

import numpy as np

from ....ir.dtypes import UINT8, Tensor
from ..builder import Operand
from ..tensors import swap_axes
from .driver import Uses

_BLOCK = 128  # this many neighbours in a row share a scale, among weights and activations alike
_LEAST_ELEMENTS = 1 << 16  # smaller matrices gain too little


def quantize_product(x: Operand, uses: Uses) -> Operand | None:
    """Each row is quantised on its own, so a request's answer does not depend on its batch."""
    if x.op != "Gemm" or not x.input(1).is_constant:
        return None
    onnx, weight = x.builder, x.input(1)
    weight = weight if x.attributes["transB"] else swap_axes(weight, 0, 1)
    columns, inner = map(int, weight.shape)
    if columns * inner < _LEAST_ELEMENTS or not np.isfinite(weight.value()).all():
        return None
    blocks = -(-inner // _BLOCK)
    codes = onnx.derive(_codes, weight, shape=(columns, blocks, _BLOCK), dtype=UINT8)
    scales = onnx.derive(_scales, weight, shape=(columns, blocks))
    onnx.decline_unless_finite(x.source)
    return onnx.emit(
        "com.microsoft:MatMulNBits",
        *(x.source, codes, scales, None, None, x.inputs[2]),
        shape=x.shape,
        K=inner,
        N=columns,
        bits=8,
        block_size=_BLOCK,
        accuracy_level=4,  # multiply in int8
    )


def _in_blocks(weight: Tensor) -> Tensor:
    padded = np.pad(weight, [(0, 0), (0, -weight.shape[1] % _BLOCK)])
    return padded.reshape(len(weight), -1, _BLOCK)


def _scales(weight: Tensor) -> Tensor:
    scales: Tensor = np.abs(_in_blocks(weight)).max(-1) / 127
    return scales.clip(min=np.finfo(scales.dtype).tiny)


def _codes(weight: Tensor) -> Tensor:
    codes: Tensor = np.rint(_in_blocks(weight) / _scales(weight)[..., None]) + 128
    return codes.astype(UINT8)
