"""Constant tensors, and the one copy of each that every specialisation of a model shares."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...ir.dtypes import Tensor
from ..recipe import Recipe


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
