"""What generated code needs of CPython and NumPy in order to be a builtin function."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from .functions import Function, word
from .values import I8, I32, I64, POINTER, VOID, Listing, Type, Value

_HEADER_BYTES = object.__basicsize__
# The fields of PyArrayObject after that header, a word each. They are part of NumPy's stable ABI.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(7)
_ALIGNED = 0x0100
# A dtype has the class of its scalars, and then three chars: its kind, its code and its byte order.
_BYTE_ORDER, _FOREIGN_ORDER = 2, ">" if sys.byteorder == "little" else "<"
_NEW_FROM_DESCR = 94  # its place in NumPy's table of C functions
_METH_FASTCALL = 0x0080


def call_python(code: Function, returns: Type, name: str, *arguments: Value) -> Value:
    """Call a function of CPython's C API."""
    return code.call(returns, code.imported(name, partial(_python_function, name)), *arguments)


def _python_function(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def _class_object(code: Listing, class_: type) -> Value:
    return code.imported(f"class.{class_.__module__}.{class_.__name__}", partial(id, class_))


def _dtype_object(code: Listing, dtype: np.dtype[Any]) -> Value:
    return code.imported(f"dtype.{dtype.name}", partial(_dtype_address, dtype.type))


def _dtype_address(scalar: type) -> int:
    return id(np.dtype(scalar))


def has_type(instance: Value, class_: type) -> Value:
    """Exactly this class, whose address ends the header."""
    return (
        instance.advance(I8, _HEADER_BYTES - 8)
        .load(POINTER)
        .equals(_class_object(instance.code, class_))
    )


def _field(instance: Value, index: int) -> Value:
    return word(instance.advance(I8, _HEADER_BYTES), index)


def float_data(number: Value) -> Value:
    """Where a Python float keeps its value."""
    return _field(number, 0)


def array_data(array: Value) -> Value:
    return _field(array, _DATA).load(POINTER)


def array_size(array: Value, axis: int) -> Value:
    return word(_field(array, _SHAPE).load(POINTER), axis).load(I64)


def array_stride(array: Value, axis: int) -> Value:
    return word(_field(array, _STRIDES).load(POINTER), axis).load(I64)


def is_plain_array(array: Value, dtype: np.dtype[Any], rank: int) -> Value:
    """Whether an ndarray is aligned, and has this rank and dtype, in the machine's byte order."""
    is_aligned = (_field(array, _FLAGS).load(I32) & _ALIGNED).differs(0)
    has_rank = _field(array, _RANK).load(I32).equals(rank)
    descriptor = _field(array, _DTYPE).load(POINTER)
    has_dtype = _field(descriptor, 0).load(POINTER).equals(_class_object(array.code, dtype.type))
    byte_order = _field(descriptor, 1).advance(I8, _BYTE_ORDER).load(I8)
    return is_aligned & has_rank & has_dtype & byte_order.differs(ord(_FOREIGN_ORDER))


def new_array(
    code: Function, dtype: np.dtype[Any], shape: Sequence[Value], strides: Sequence[Value] = ()
) -> Value:
    """An uninitialised dense array, or null with an exception set. Strides count bytes."""
    null, descriptor = code.constant(POINTER, 0), _dtype_object(code, dtype)
    layout = code.stack_words(shape), code.stack_words(strides) if strides else null
    call_python(code, VOID, "Py_IncRef", descriptor)  # the array takes this reference
    create = code.imported("PyArray_NewFromDescr", partial(_numpy_function, _NEW_FROM_DESCR))
    rank, flags = code.constant(I32, len(shape)), code.constant(I32, 0)
    class_ = _class_object(code, np.ndarray)
    return code.call(POINTER, create, class_, descriptor, rank, *layout, null, flags, null)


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
