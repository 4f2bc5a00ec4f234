"""Building complex tensors and taking them apart."""

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, Tensor, is_complex
from ...ir.operators import Effects
from ..checks import check_broadcast, check_same_dtype
from ..registry import op, pointwise
from .operands import FLOATS

_COMPLEX_OF = {FLOAT32: COMPLEX64, FLOAT64: COMPLEX128}


@pointwise("aten::complex(Tensor real, Tensor imag) -> Tensor", out=True)
def from_parts(real: Tensor, imaginary: Tensor) -> Tensor:
    if real.dtype != imaginary.dtype or real.dtype not in _COMPLEX_OF:
        raise ExecutionError(
            f"expected two float32 or two float64 tensors, got {real.dtype} and {imaginary.dtype}"
        )
    check_broadcast(_COMPLEX_OF[real.dtype], real, imaginary)
    result = np.empty(np.broadcast(real, imaginary).shape, _COMPLEX_OF[real.dtype])
    result.real, result.imag = real, imaginary
    return result


@pointwise("aten::polar(Tensor abs, Tensor angle) -> Tensor", out=True)
def from_polar(magnitude: Tensor, angle: Tensor) -> Tensor:
    check_same_dtype(magnitude, angle)
    check_broadcast(FLOATS.admit(angle.dtype), magnitude, angle)
    return from_parts(magnitude * np.cos(angle), magnitude * np.sin(angle))


@op("aten::real(Tensor(a) self) -> Tensor(a)")
def real_part(tensor: Tensor) -> Tensor:
    return tensor.real


@op("aten::imag(Tensor(a) self) -> Tensor(a)")
def imaginary_part(tensor: Tensor) -> Tensor:
    if not is_complex(tensor.dtype):
        raise ExecutionError("imag is not implemented for tensors with non-complex dtypes.")
    return tensor.imag


# Torch conjugates lazily, in a view. NumPy has no such view, so a complex tensor is copied.
@op("aten::conj(Tensor(a) self) -> Tensor(a)", "aten::_conj(Tensor(a) self) -> Tensor(a)")
@op(
    "aten::conj_physical(Tensor self) -> Tensor",
    effects=Effects(aliases=("self",)),
    inplace=True,
    out=True,
)
def conjugate(tensor: Tensor) -> Tensor:
    return np.asarray(np.conjugate(tensor)) if is_complex(tensor.dtype) else tensor
