"""What generated code needs of CPython and NumPy in order to be a builtin function."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from .functions import Function, word
from .values import I8, I32, I64, POINTER, VOID, Type, Value

_HEADER_BYTES = object.__basicsize__
# The fields of PyArrayObject after that header, a word each. They are part of NumPy's stable ABI.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_CONTIGUOUS_AND_ALIGNED = 0x0001 | 0x0100
_NEW_FROM_DESCR = 94  # its place in NumPy's table of C functions
_METH_FASTCALL = 0x0080


def call_python(code: Function, returns: Type, name: str, *arguments: Value) -> Value:
    """Call a function of CPython's C API."""
    address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    assert address is not None
    return code.call(returns, address, *arguments)


def has_type(instance: Value, class_: type) -> Value:
    """Exactly this class, whose address ends the header."""
    return instance.advance(I8, _HEADER_BYTES - 8).load(POINTER).equals(id(class_))


def _field(instance: Value, index: int) -> Value:
    return word(instance.advance(I8, _HEADER_BYTES), index)


def float_data(number: Value) -> Value:
    """Where a Python float keeps its value."""
    return _field(number, 0)


def array_data(array: Value) -> Value:
    return _field(array, _DATA).load(POINTER)


def array_size(array: Value, axis: int) -> Value:
    return word(_field(array, _SHAPE).load(POINTER), axis).load(I64)


def is_plain_array(array: Value, dtype: np.dtype[Any], rank: int) -> Value:
    """Whether an ndarray is contiguous and aligned, with this rank and NumPy's own dtype object."""
    flags = _field(array, _FLAGS).load(I32) & _CONTIGUOUS_AND_ALIGNED
    has_rank = _field(array, _RANK).load(I32).equals(rank)
    has_dtype = _field(array, _DTYPE).load(POINTER).equals(id(np.dtype(dtype.type)))
    return flags.equals(_CONTIGUOUS_AND_ALIGNED) & has_rank & has_dtype


def new_array(code: Function, dtype: np.dtype[Any], shape: Sequence[Value]) -> Value:
    """An uninitialised C-contiguous array, or null with an exception set."""
    sizes = code.stack_array(I64, len(shape))
    for axis, size in enumerate(shape):
        word(sizes, axis).store(size)
    class_ = code.constant(POINTER, id(np.ndarray))
    descriptor = code.constant(POINTER, id(np.dtype(dtype.type)))
    call_python(code, VOID, "Py_IncRef", descriptor)  # the array takes this reference
    null, rank, flags = (
        code.constant(POINTER, 0),
        code.constant(I32, len(shape)),
        code.constant(I32, 0),
    )
    arguments = class_, descriptor, rank, sizes, null, null, flags, null
    return code.call(POINTER, _numpy_function(_NEW_FROM_DESCR), *arguments)


@cache
def _numpy_function(index: int) -> int:
    from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

    signature = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    table = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(
        _multiarray_umath._ARRAY_API, None
    )
    return int(table[index])


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def make_builtin(address: int, bound_to: object, keep_alive: object) -> Callable[..., Any]:
    """Wrap `PyObject *f(PyObject *bound_to, PyObject **arguments, Py_ssize_t count)`."""
    definition = _MethodDefinition(b"fusion_group", address, _METH_FASTCALL, None)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2)
    create = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    # A builtin owns only its `__self__` and its `__module__`, so the latter holds the rest.
    builtin: Callable[..., Any] = create(
        ctypes.addressof(definition), bound_to, (definition, keep_alive)
    )
    return builtin
