"""Element types: NumPy's dtype, torch's name for it, and the code that TorchScript passes."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ..errors import UnsupportedOperatorError

Tensor = NDArray[Any]
DType = np.dtype[Any]
Scalar = bool | int | float | complex

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)


class ScalarType(NamedTuple):
    code: int
    name: str  # as in IR text and storage class names
    dtype: DType


SCALAR_TYPES = (
    ScalarType(0, "Byte", UINT8),
    ScalarType(1, "Char", INT8),
    ScalarType(2, "Short", INT16),
    ScalarType(3, "Int", INT32),
    ScalarType(4, "Long", INT64),
    ScalarType(5, "Half", FLOAT16),
    ScalarType(6, "Float", FLOAT32),
    ScalarType(7, "Double", FLOAT64),
    ScalarType(9, "ComplexFloat", COMPLEX64),
    ScalarType(10, "ComplexDouble", COMPLEX128),
    ScalarType(11, "Bool", BOOL),
    ScalarType(15, "BFloat16", BFLOAT16),
    ScalarType(27, "UInt16", UINT16),
    ScalarType(28, "UInt32", UINT32),
)
BY_CODE = {entry.code: entry for entry in SCALAR_TYPES}
BY_NAME = {entry.name: entry for entry in SCALAR_TYPES}
BY_DTYPE = {entry.dtype: entry for entry in SCALAR_TYPES}


def dtype_of_code(code: int) -> DType:
    if code not in BY_CODE:
        raise UnsupportedOperatorError(f"the dtype with code {code} is not supported")
    return BY_CODE[code].dtype


def code_of_dtype(dtype: DType) -> int:
    return BY_DTYPE[dtype].code


def is_floating(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_integral(dtype: DType) -> bool:
    """True for the integers and for bool."""
    return dtype.kind in "iub"
