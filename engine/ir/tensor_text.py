"""Reads the small tensors that IR text spells out, as in `1 2 3 [ CPUFloatType{3} ]`."""

import math
import re
from typing import Any

import numpy as np

from ..limits import check_limit
from .dtypes import BY_NAME, Tensor, is_complex, is_integral
from .scanner import Scanner

REAL = r"[-+]?(?:[\d.]++(?:e[-+]?\d++)?|inf|nan)"
_ITEM = rf"{REAL}(?:[-+]{REAL}j)?"
_HEADING = r"\([\d,.]++\) =|Columns \d++ to \d++"
# Torch prints slices and groups of columns under headings, each with its own common factor.
_TOKEN = re.compile(rf"({_HEADING})|({REAL}) \*|({_ITEM})")
_BODY = re.compile(rf"(?:(?:{_HEADING}|{REAL} \*|{_ITEM})\s*+)*+(?=\[ (?:CPU|CUDA))")
_FOOTER = re.compile(r"\[ (?:CPU|CUDA)(\w+)Type\{((?:\d{1,18},?){0,64})\} \]")


def read_tensor(scanner: Scanner) -> Tensor | None:
    """The tensor at the cursor, or None if something else is there."""
    body = scanner.match(_BODY)
    if body is None:
        return None
    footer = _FOOTER.fullmatch(scanner.take(_FOOTER, "a tensor's dtype and shape"))
    if footer is None or footer[1] not in BY_NAME:
        scanner.fail("this tensor has an unknown dtype")
    dtype = BY_NAME[footer[1]].dtype
    shape = [int(size) for size in footer[2].split(",") if size]
    check_limit("allocation_bytes", math.prod(filter(None, shape)))
    if is_integral(dtype) and "e+" in body:
        scanner.fail("torch has rounded the integers of this tensor; load the archive to get them")
    read = complex if is_complex(dtype) else int if is_integral(dtype) else float
    try:
        with np.errstate(all="ignore"):
            return np.array(_numbers(body, read), dtype).reshape(shape)
    except (ValueError, OverflowError) as error:
        scanner.fail(f"invalid tensor: {error}")


def _numbers(body: str, read: type) -> list[Any]:
    numbers, factor = [], None
    for heading, scale, item in _TOKEN.findall(body):
        if item:
            numbers.append(read(item) if factor is None else read(item) * factor)
        else:
            factor = None if heading else float(scale)
    return numbers
