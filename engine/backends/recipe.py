"""Constants that backends derive from a model's weights, with a key by which to share them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..ir.dtypes import Tensor

SMALL_BYTES = 256  # such constants are told apart by content


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make a constant. Nothing is computed until a backend needs it, and steps on the
    way, such as a filter between folding and blocking, are not kept."""

    function: Callable[..., Tensor]
    arguments: tuple[Any, ...]  # arrays, recipes and hashable values

    @cached_property
    def key(self) -> Hashable:
        return (self.function, *map(_key_of, self.arguments))

    def make(self) -> Tensor:
        arguments = [a.make() if isinstance(a, Recipe) else a for a in self.arguments]
        with np.errstate(all="ignore"):
            return np.asarray(self.function(*arguments))


def _key_of(argument: Any) -> Hashable:
    if isinstance(argument, Recipe):
        return argument.key
    if not isinstance(argument, np.ndarray):
        return repr(argument)
    if argument.nbytes <= SMALL_BYTES:
        return argument.dtype.str, argument.shape, argument.tobytes()
    return argument.dtype.str, argument.shape, argument.strides, argument.ctypes.data
