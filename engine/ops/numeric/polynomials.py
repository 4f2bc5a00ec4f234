"""Orthogonal polynomials, each by its three-term recurrence."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import UnsupportedOperatorError
from ...ir.dtypes import Tensor
from ..registry import pointwise
from .operands import AS_FLOAT, Formula, binary, operand_schemas

_HIGHEST_DEGREE = 10_000

Step = Callable[[int, Any, Any, Any], Any]  # degree k + 1 from k, x, and degrees k and k - 1


def _define(name: str, first: Formula, step: Step, *, is_shifted: bool = False) -> None:
    def evaluate(x: Tensor, n: Any) -> Any:
        degree = np.trunc(n)
        highest = int(np.max(degree, initial=0, where=np.isfinite(degree)))
        if highest > _HIGHEST_DEGREE:
            raise UnsupportedOperatorError(f"degrees above {_HIGHEST_DEGREE} are not supported")
        x = 2 * x - 1 if is_shifted else x
        previous, current = np.ones_like(x), first(x)
        result = np.where(degree == 0, previous, 0)
        for k in range(1, highest + 1):
            result = np.where(degree == k, current, result)
            previous, current = current, step(k, x, current, previous)
        return result

    pointwise(*operand_schemas(f"special_{name}", "x", "n"), out=True)(binary(evaluate, AS_FLOAT))


def _chebyshev_step(k: int, x: Any, current: Any, previous: Any) -> Any:
    return 2 * x * current - previous


for _kind, _first in (
    ("t", lambda x: x),
    ("u", lambda x: 2 * x),
    ("v", lambda x: 2 * x - 1),
    ("w", lambda x: 2 * x + 1),
):
    _define(f"chebyshev_polynomial_{_kind}", _first, _chebyshev_step)
    _define(f"shifted_chebyshev_polynomial_{_kind}", _first, _chebyshev_step, is_shifted=True)
_define("hermite_polynomial_h", lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - 2 * k * q)
_define("hermite_polynomial_he", lambda x: x, lambda k, x, p, q: x * p - k * q)
_define(
    "laguerre_polynomial_l",
    lambda x: 1 - x,
    lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
)
_define(
    "legendre_polynomial_p", lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
)
