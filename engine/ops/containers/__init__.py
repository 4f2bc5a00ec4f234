"""Operators on script values other than tensors."""

from . import dicts, formatting, language, lists, math_functions, numbers, strings  # noqa: F401
