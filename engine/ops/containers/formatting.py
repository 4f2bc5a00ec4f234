"""Values as text, the way that torch's C++ prints them: `2.` for 2.0, and no quotes in lists."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...errors import ExecutionError
from ...ir.objects import EnumValue
from ...ir.sharing import check_unshared_size
from ...limits import check_limit
from ..registry import op
from .tensor_text import format_tensor

_PERCENT_FIELD = re.compile(r"%(.)", re.DOTALL)


@op("aten::str(t elem) -> str")
def to_text(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        check_unshared_size(value)
    return _text(value)


def _text(value: Any) -> str:
    match value:
        case float():
            return _float_text(value)
        case complex():
            sign = "+" if value.imag >= 0 else "-"
            return f"{_float_text(value.real)}{sign}{_float_text(abs(value.imag))}j"
        case np.ndarray():
            return format_tensor(value)
        case list():
            return f"[{_join(map(_text, value), ', ')}]"
        case tuple():
            return f"({_join(map(_text, value), ', ')}{',' * (len(value) == 1)})"
        case dict():
            entries = (f"{_text(key)}: {_text(item)}" for key, item in value.items())
            return f"{{{_join(entries, ', ')}}}"
        case EnumValue():
            return f"Enum<{value.type.name.rpartition('.')[2]}.{value.name}>"
    return str(value)


def _float_text(value: float) -> str:
    if math.isfinite(value) and value.is_integer() and abs(value) < 2**63:
        return f"{int(value)}."
    return f"{value:.17g}"


def _join(parts: Iterable[str], separator: str = "") -> str:
    """Checks the length as it goes, since a small list can hold one long string many times."""
    kept, length = [], 0
    for part in parts:
        length += len(part) + len(separator)
        check_limit("allocation_bytes", length)
        kept.append(part)
    return separator.join(kept)


@op("aten::format(str self, ...) -> str")
def format_braces(template: str, *values: Any) -> str:
    first, *pieces = template.split("{}")
    if len(pieces) > len(values):
        raise ExecutionError(f"Too few arguments for format string: {template}")
    return first + _join(to_text(v) + piece for v, piece in zip(values, pieces, strict=False))


@op("aten::percentFormat(str self, ...) -> str")
def format_percent(template: str, *values: Any) -> str:
    pieces = _PERCENT_FIELD.split(template)
    remaining = list(reversed(values))
    for position in range(1, len(pieces), 2):
        if pieces[position] == "%":
            continue
        if not remaining:
            raise ExecutionError("Too few arguments for format string")
        pieces[position] = _percent_field(pieces[position], remaining.pop())
    if remaining:
        raise ExecutionError("Too many arguments for format string")
    return _join(pieces)


def _percent_field(specifier: str, value: Any) -> str:
    if specifier == "s":
        return to_text(value)
    if specifier not in "dieEfFc":
        raise ExecutionError(
            f"The specifier %{specifier} is not supported in TorchScript format strings"
        )
    return f"%{specifier}" % (value,)
