"""Keeps the workspaces of a few finished calls for later ones, which spares those the page faults.

All groups share the spares, so they cost no more than the largest calls that ran at once did. The
GIL guards them.
"""

import ctypes

from ....ir.dtypes import UINT8
from ..machine import cpython
from ..machine.cpython import call_python
from ..machine.functions import Function, word
from ..machine.values import I64, POINTER, VOID, Value

_MOST_SPARES, _LARGEST_SPARE = 4, 128 << 20
_spares = (ctypes.c_int64 * (1 + _MOST_SPARES))()  # their count, and then each array


def _stack(code: Function) -> Value:
    return code.imported("spares", _spares_address)


def _spares_address() -> int:
    return ctypes.addressof(_spares)


def take_workspace(code: Function, size: Value) -> Value:
    """An array of at least so many bytes, or null with an exception set."""
    stack, null = _stack(code), code.constant(POINTER, 0)
    count = stack.load(I64)

    def pop() -> Value:
        stack.store(count - 1)
        spare = word(stack, count).load(POINTER)

        def drop() -> Value:
            call_python(code, VOID, "Py_DecRef", spare)
            return null

        return code.replace_if(cpython.array_size(spare, 0) < size, spare, drop)

    spare = code.replace_if(count > 0, null, pop)
    return code.replace_if(
        spare.equals(null), spare, lambda: cpython.new_array(code, UINT8, [size])
    )


def give_back_workspace(code: Function, workspace: Value) -> None:
    stack = _stack(code)
    count = stack.load(I64)
    is_kept = (count < _MOST_SPARES) & (cpython.array_size(workspace, 0) <= _LARGEST_SPARE)
    with code.when(is_kept):
        stack.store(count + 1)
        word(stack, count + 1).store(workspace)
    with code.when(~is_kept):
        call_python(code, VOID, "Py_DecRef", workspace)
