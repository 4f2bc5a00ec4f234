"""Tensors on the wire. A malformed one raises a `ValueError` that says what is wrong with it."""

import math
import reprlib
from array import array
from contextlib import suppress
from itertools import chain
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

_MAX_RANK = 64
_NAMES = {
    "bool": (),
    "uint8": ("byte",),
    "uint16": (),
    "uint32": (),
    "int8": ("char",),
    "int16": ("short",),
    "int32": ("torch.int",),
    "int64": ("long",),
    "float16": ("half", "fp16"),
    "bfloat16": ("bf16",),
    "float32": ("float", "fp32"),
    "float64": ("double", "fp64"),
    "complex64": ("cfloat",),
    "complex128": ("cdouble",),
}
_DTYPES: dict[str, DType] = {
    alias: np.dtype(name) for name, others in _NAMES.items() for alias in (name, *others)
}
_NAME_OF = {np.dtype(name): name for name in _NAMES}
_BOOL, _INT64, _FLOAT32 = _DTYPES["bool"], _DTYPES["int64"], _DTYPES["float32"]
_FIELDS = {"dtype", "shape", "data"}

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def parse_dtype(name: Any) -> DType:
    """Takes NumPy's, torch's and Triton's spellings."""
    text = str(name).strip().lower()
    dtype = _DTYPES.get(text)
    if dtype is None:
        dtype = _DTYPES.get(text.rpartition(".")[2].removeprefix("type_"))
    if dtype is not None:
        return dtype
    if text == "int":
        raise ValueError("the dtype 'int' is int32 to torch and int64 to NumPy: name one of those")
    raise ValueError(f"the dtype {reprlib.repr(name)} is none of {', '.join(_NAMES)}")


def dtype_name(dtype: DType) -> str:
    return _NAME_OF.get(dtype) or dtype.name


def spell_float(number: float) -> float | str:
    """JSON has no NaN or infinity, so those go as strings."""
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


def read_tensor(value: Any, expected: DType | None = None) -> Array:
    """A tensor object, or bare nested lists. The array is writable: a model may work in place."""
    if type(value) is not dict:
        nesting, numbers = _flatten(value)
        return _infer(numbers, expected).reshape(nesting)
    if "data" not in value or not value.keys() <= _FIELDS:
        fields = reprlib.repr(list(value))
        raise ValueError(f"a tensor has data, and may have dtype and shape; this has {fields}")
    data, name, shape = value["data"], value.get("dtype"), value.get("shape")
    if type(data) is bytes:
        flat = _from_bytes(data, parse_dtype(name))
        return flat if shape is None else _shaped(flat, shape)
    nesting, numbers = _flatten(data)
    flat = _infer(numbers, expected) if name is None else _convert(numbers, parse_dtype(name))
    if flat.dtype.kind == "c":
        nesting.pop()
    if shape is None:
        return flat.reshape(nesting)
    if len(nesting) > 1 and nesting != shape and flat.size:
        raise ValueError(f"its data is nested as {nesting}, but its shape is {reprlib.repr(shape)}")
    return _shaped(flat, shape)


def tensor_object(tensor: Array, data: Any) -> dict[str, Any]:
    return {"dtype": dtype_name(tensor.dtype), "shape": tensor.shape, "data": data}


def nested_lists(tensor: Array) -> Any:
    """A complex element becomes the pair of its real and imaginary parts."""
    numbers = np.stack([tensor.real, tensor.imag], axis=-1) if tensor.dtype.kind == "c" else tensor
    return numbers.tolist() if np.isfinite(numbers).all() else _spell_floats(numbers.tolist())


def tensor_as_msgpack(tensor: Array) -> dict[str, Any]:
    native = np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("="))
    return tensor_object(tensor, native.reshape(-1).view(np.uint8).data)


def _spell_floats(data: Any) -> Any:
    return [_spell_floats(item) for item in data] if type(data) is list else spell_float(data)


def _flatten(data: Any) -> tuple[list[int], list[Any]]:
    """The shape of nested lists, and their elements in order."""
    shape: list[int] = []
    level = [data]
    while level and type(first := level[0]) is list:
        if len(level) == 1:
            level = first
        elif all(type(row) is list and len(row) == len(first) for row in level):
            level = list(chain.from_iterable(level))
        else:
            raise ValueError(f"its lists at depth {len(shape)} are not all of length {len(first)}")
        shape.append(len(first))
        if len(shape) > _MAX_RANK:
            raise ValueError(f"it has more than {_MAX_RANK} axes")
    return shape, level


def _infer(numbers: list[Any], expected: DType | None) -> Array:
    """The dtype that the model expects, if the numbers fit it. Booleans stay what they are."""
    first = type(numbers[0]) if numbers else float
    is_plain = first is float and expected is _FLOAT32  # the usual call, which needs no attempt
    if expected is not None and not is_plain and expected.kind != "c" and first is not bool:
        with suppress(ValueError):
            return _convert(numbers, _DTYPES[dtype_name(expected)])
    if first is float:
        return _convert(numbers, _FLOAT32)
    kinds = set(map(type, numbers))
    dtype = _BOOL if kinds == {bool} else _INT64 if kinds <= {int, bool} else _FLOAT32
    return _convert(numbers, dtype)


def _convert(numbers: list[Any], dtype: DType) -> Array:
    if dtype is _FLOAT32:
        return np.frombuffer(_floats("f", numbers), dtype)
    if dtype.kind in "biu":
        return _integers(numbers, dtype)
    wide = np.frombuffer(_floats("d", numbers), np.float64)
    if dtype.kind == "c":
        if wide.size % 2:
            raise ValueError("complex data is written as pairs of real and imaginary parts")
        wide = wide.view(np.complex128)
    with np.errstate(over="ignore"):
        return wide.astype(dtype)


def _floats(type_code: str, numbers: list[Any]) -> "array[float]":
    """`array` is strict where NumPy would read null as NaN and "1" as 1."""
    try:
        return array(type_code, numbers)
    except (TypeError, OverflowError):
        return array(type_code, map(_float, numbers))


def _float(number: Any) -> float:
    try:
        return NON_FINITE[number] if type(number) is str else number + 0.0
    except (KeyError, TypeError, OverflowError):
        raise ValueError(f"its data holds {_shown(number)} where a number belongs") from None


def _integers(numbers: list[Any], dtype: DType) -> Array:
    try:
        wide = np.frombuffer(array("q", numbers), np.int64)
    except (TypeError, OverflowError):
        wide = np.array([_integer(number, dtype) for number in numbers], np.int64)
    narrow = wide.astype(dtype, copy=False)
    if narrow is not wide and (misfits := wide[narrow != wide]).size:
        raise ValueError(f"its data holds {misfits[0]}, which does not fit {dtype}")
    return narrow


def _is_whole(number: Any) -> bool:
    return isinstance(number, int) or (type(number) is float and number.is_integer())


def _integer(number: Any, dtype: DType) -> int:
    if not _is_whole(number) or not -(2**63) <= number < 2**63:
        raise ValueError(f"its data holds {_shown(number)}, which does not fit {dtype}")
    return int(number)


def _from_bytes(data: bytes, dtype: DType) -> Array:
    if len(data) % dtype.itemsize:
        raise ValueError(f"its {len(data)} bytes are not a whole number of {dtype} elements")
    if dtype is _BOOL:  # Native code relies on a bool being 0 or 1.
        return np.frombuffer(data, np.uint8).astype(dtype)
    return np.frombuffer(data, dtype).copy()


def _shaped(flat: Array, shape: Any) -> Array:
    is_list = type(shape) is list and len(shape) <= _MAX_RANK
    if not is_list or not all(_is_whole(size) and size >= 0 for size in shape):
        raise ValueError(f"its shape {_shown(shape)} is not a list of sizes")
    sizes = [*map(int, shape)]
    if math.prod(sizes) != flat.size:
        raise ValueError(f"its shape {sizes} holds {math.prod(sizes)} elements, not {flat.size}")
    return flat.reshape(sizes)


def _shown(value: Any) -> str:
    return "null" if value is None else reprlib.repr(value)
