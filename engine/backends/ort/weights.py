"""Constant tensors, and the one copy of each that every specialisation of a model shares."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...ir.dtypes import Tensor

SMALL_BYTES = 256  # such constants are told apart by content, and travel inside the model


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to make a constant. Nothing is computed until a session needs it, and steps on the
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


class Weight:
    """A constant that ONNX Runtime reads in place."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe  # holds its sources, so that their addresses stay theirs
        self.array: Tensor = np.require(recipe.make(), requirements=("C", "A"))
        self.packed: Any = None  # the store where sessions keep their packed form of it


_weights: WeakValueDictionary[Hashable, Weight] = WeakValueDictionary()
_lock = threading.Lock()


def shared_weight(recipe: Recipe) -> Weight:
    """The weight that a live session already has for this recipe, or a new one."""
    with _lock:
        weight = _weights.get(recipe.key)
        if weight is None:
            weight = _weights[recipe.key] = Weight(recipe)
        return weight
