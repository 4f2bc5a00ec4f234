"""Window functions for signal processing."""

from typing import Any

import numpy as np

from ...ir.dtypes import Tensor
from ..checks import check_allocation
from ..registry import op
from .bessel import growing
from .creation import OPTIONS, chosen_dtype
from .operands import FLOATS, Formula, cast

_OPTION_COUNT = 4


def _window(name: str, shape: Formula, *parameters: str) -> None:
    """`shape` maps a position between 0 and 1 to a height. Each parameter adds an overload."""
    optional = ("bool periodic", *parameters)
    signatures = (("int window_length", *optional[:n], OPTIONS) for n in range(len(optional) + 1))

    @op(*(f"aten::{name}_window({', '.join(signature)}) -> Tensor" for signature in signatures))
    def kernel(length: int, *rest: Any) -> Tensor:
        dtype = FLOATS.admit(chosen_dtype(rest[-_OPTION_COUNT:]))
        is_periodic, *settings = rest[:-_OPTION_COUNT] or (True,)
        check_allocation([length], dtype)
        if length <= 1:
            return np.ones(length, dtype)
        return cast(shape(np.arange(length) / (length - 1 + is_periodic), *settings), dtype)


def _raised_cosine(position: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Any:
    return alpha - beta * np.cos(2 * np.pi * position)


def _blackman(position: Tensor) -> Any:
    return _raised_cosine(position, 0.42, 0.5) + 0.08 * np.cos(4 * np.pi * position)


def _kaiser(position: Tensor, beta: float = 12.0) -> Any:
    return growing(0, beta * np.sqrt(1 - (2 * position - 1) ** 2)) / growing(0, np.array(beta))


_window("hann", lambda position: _raised_cosine(position, 0.5, 0.5))
_window("hamming", _raised_cosine, "float alpha", "float beta")
_window("blackman", _blackman)
_window("bartlett", lambda position: 1 - abs(2 * position - 1))
_window("kaiser", _kaiser, "float beta")
