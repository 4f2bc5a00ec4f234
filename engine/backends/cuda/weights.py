"""Constant tensors, and the one copy of each on a device."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from ...ir import Graph, Node, Value, constant_of
from ...ir.dtypes import Tensor
from ...ir.types import TensorType
from ..recipe import Recipe
from .arrays import tensor_of


class DerivedWeight(Node):
    """A constant that is made from others, and only if the device does not have it yet."""

    KIND = "cuda::DerivedWeight"

    __slots__ = ("recipe",)

    def __init__(self, graph: Graph, recipe: Recipe) -> None:
        super().__init__(graph, self.KIND)
        self.recipe = recipe


def derive(like: Value, function: Callable[..., Tensor], *arguments: Any) -> Value:
    """A new constant in the graph of `like`, typed with the same dtype."""
    assert isinstance(like.type, TensorType)
    graph = like.node.owning_graph
    value = graph.prepend_node(DerivedWeight(graph, Recipe(function, arguments))).add_output()
    value.type = TensorType(like.type.dtype)
    return value


def recipe_of(value: Value) -> Recipe | None:
    """None unless the value is a constant tensor."""
    if isinstance(value.node, DerivedWeight):
        return value.node.recipe
    held = constant_of(value)
    return Recipe(np.asarray, (held,)) if isinstance(held, np.ndarray) else None


@dataclass
class Weight:
    tensor: torch.Tensor
    recipe: Recipe  # holds its sources, so that their addresses stay theirs
    extremes: tuple[int, int] | None  # of integers, which may serve as indexes


class WeightStore:
    """Specialisations and methods share a weight for as long as any of them holds it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._weights: WeakValueDictionary[Hashable, Weight] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._weights)

    def get(self, recipe: Recipe, is_filter: bool) -> Weight:
        """A filter is stored channels-last, as tensor cores want it. Activations then follow."""
        key = recipe.key, is_filter
        if (weight := self._weights.get(key)) is None:
            array = recipe.make()
            tensor = tensor_of(array).to(self._device, copy=True)
            if is_filter and tensor.ndim == 4:
                tensor = tensor.to(memory_format=torch.channels_last)
            is_index = array.dtype.kind == "i" and array.size > 0
            extremes = (int(array.min()), int(array.max())) if is_index else None
            weight = self._weights[key] = Weight(tensor, recipe, extremes)
        return weight
