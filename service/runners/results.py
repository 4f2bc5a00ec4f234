"""Turns what a method returns into plain values."""

from typing import Any

import numpy as np

from ...engine import Future
from ...engine.errors import ExecutionError
from ...engine.ir.objects import Device, EnumValue, ScriptObject
from ...engine.ir.sharing import check_unshared_size
from ...engine.limits import check_limit
from ..values import valid_text

_BYTES_TO_SEND_A_VALUE = 256  # over all the copies that are made of it on the way


def plain_result(value: Any, copy: bool) -> Any:
    """`copy` detaches tensors that may be module state, which the next call would overwrite."""
    try:
        if type(value) is np.ndarray:
            check_limit("allocation_bytes", value.nbytes)
        else:
            check_unshared_size(value, _sent_size)
        return _plain(value, copy)
    except RecursionError:
        raise ExecutionError("the result contains itself, or is nested too deeply") from None


def _sent_size(value: Any) -> int:
    """An expanded view, or a list that holds one thing many times, is cheap until it is sent."""
    if isinstance(value, np.ndarray):
        return _BYTES_TO_SEND_A_VALUE + value.nbytes
    return _BYTES_TO_SEND_A_VALUE + (len(value) if isinstance(value, str) else 0)


def _plain(value: Any, copy: bool) -> Any:
    match value:
        case np.ndarray():
            return value.copy() if copy else value
        case None | bool() | int() | float() | complex():
            return value
        case str():
            return valid_text(value)
        case list():
            return [_plain(item, copy) for item in value]
        case tuple():
            return tuple(_plain(item, copy) for item in value)
        case dict():
            return {_plain(key, copy): _plain(item, copy) for key, item in value.items()}
        case ScriptObject():
            return _plain(value.attributes, copy)
        case EnumValue():
            return value.name
        case Device():
            return str(value)
        case Future() if value.completed:
            return plain_result(value.result(), copy)
    raise ExecutionError(f"the result holds a {type(value).__name__}, which cannot be sent")
