"""Finds a module's tensors, and copies the part of it that its methods change."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..ir.dtypes import Tensor
from ..ir.objects import ScriptObject
from ..ir.types import ClassType

Mutable = set[tuple[ClassType, str]]


def attributes_of(root: ScriptObject) -> Iterator[tuple[str, ScriptObject, str]]:
    """The dotted path, owner and name of each attribute in the module tree."""
    pending, seen = [("", root)], {root}
    while pending:
        prefix, owner = pending.pop()
        children = []
        for name, value in owner.attributes.items():
            yield prefix + name, owner, name
            if isinstance(value, ScriptObject) and value not in seen:
                seen.add(value)
                children.append((f"{prefix}{name}.", value))
        pending += reversed(children)


def copy_state(root: ScriptObject, mutable: Mutable) -> ScriptObject:
    """A module that shares with `root` all that no method changes."""
    copy: ScriptObject = _Copier(mutable).copy(root, is_state=False)
    return copy


class _Copier:
    """What was one object, or shared memory, still is in the copy."""

    def __init__(self, mutable: Mutable) -> None:
        self._mutable = mutable
        self._copies: dict[int, Any] = {}
        self._buffers: dict[int, Tensor] = {}

    def copy(self, value: Any, is_state: bool) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, ScriptObject):
            return self._object(value, is_state)
        if not is_state:
            return value
        copy = self._container_or_tensor(value, lambda item: self.copy(item, True))
        return self._copies.setdefault(id(value), copy)

    def _object(self, source: ScriptObject, is_state: bool) -> ScriptObject:
        copy = self._copies[id(source)] = ScriptObject(source.type)
        for name, value in list(source.attributes.items()):
            changes = (source.type, name) in self._mutable
            copy.attributes[name] = self.copy(
                value, changes or (is_state and not source.type.is_module)
            )
        return copy

    def _container_or_tensor(self, value: Any, copy_item: Callable[[Any], Any]) -> Any:
        match value:
            case list() | tuple():
                return type(value)(map(copy_item, value))
            case dict():
                return {key: copy_item(item) for key, item in value.items()}
            case np.ndarray():
                return self._tensor(value)
        return value

    def _tensor(self, tensor: Tensor) -> Tensor:
        storage = tensor
        while isinstance(storage.base, np.ndarray):
            storage = storage.base
        if type(tensor) is not np.ndarray or not tensor.size or not storage.flags.c_contiguous:
            return tensor.copy()
        if id(storage) not in self._buffers:
            self._buffers[id(storage)] = storage.copy().reshape(-1).view(np.uint8)
        offset = tensor.ctypes.data - byte_bounds(storage)[0]
        buffer = self._buffers[id(storage)]
        return np.ndarray(tensor.shape, tensor.dtype, buffer, offset, tensor.strides)
