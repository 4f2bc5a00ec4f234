"""Operators on script values other than tensors."""

from . import (  # noqa: F401
    dicts,
    formatting,
    language,
    lists,
    math_functions,
    numbers,
    output,
    strings,
)
