"""The part of a module that imitates torch's: attributes, submodules, parameters and modes."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from ..errors import ArgumentError, NotFoundError, StateError
from ..ir.dtypes import Tensor, is_floating
from ..ir.objects import ScriptObject
from .conversion import argument_converter, convert_argument
from .instance import Instance, Path
from .torch_tensors import from_torch, to_read_only_torch


class ModuleTree:
    _instance: Instance
    _path: Path
    _children: dict[str, Self]

    def __init__(self, instance: Instance, path: Path = ()) -> None:
        vars(self).update(_instance=instance, _path=path, _children={})

    @property
    def _object(self) -> ScriptObject:
        return self._instance.object_at(self._path)

    def named_children(self) -> Iterator[tuple[str, Self]]:
        for name, value in self._object.attributes.items():
            if _is_module(value):
                yield name, self._child(name)

    def children(self) -> Iterator[Self]:
        return (child for _, child in self.named_children())

    def named_modules(self) -> Iterator[tuple[str, Self]]:
        """Itself first, and one that is shared only once."""
        pending, seen = [("", self)], set()
        while pending:
            path, module = pending.pop()
            if module._object not in seen:
                seen.add(module._object)
                yield path, module
                children = [(_joined(path, name), each) for name, each in module.named_children()]
                pending += reversed(children)

    def modules(self) -> Iterator[Self]:
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Self:
        module = self
        for name in filter(None, target.split(".")):
            if not _is_module(module._object.attributes.get(name)):
                raise NotFoundError(f"the module has no submodule {target!r}")
            module = module._child(name)
        return module

    def named_parameters(self) -> Iterator[tuple[str, Any]]:
        return self._distinct_tensors("parameters")

    def parameters(self) -> Iterator[Any]:
        return (tensor for _, tensor in self._distinct_tensors("parameters"))

    def named_buffers(self) -> Iterator[tuple[str, Any]]:
        return self._distinct_tensors("buffers")

    def buffers(self) -> Iterator[Any]:
        return (tensor for _, tensor in self._distinct_tensors("buffers"))

    def state_dict(self) -> dict[str, Any]:
        return {name: self._shown(held) for name, held in self._tensors("parameters", "buffers")}

    def train(self, mode: bool = True) -> Self:
        switched = {
            (*module._path, "training"): bool(mode)
            for _, module in ModuleTree.named_modules(self)
            if module._object.attributes.get("training", mode) != mode
        }
        self._instance.assign_all(switched)
        return self

    def eval(self) -> Self:
        return ModuleTree.train(self, False)

    def to(self, device: Any = None, dtype: Any = None) -> Self:
        """Accepts the device and the dtype that the module already has."""
        weights = (held for _, held in self._tensors("parameters", "buffers"))
        dtypes = {held.dtype.name for held in weights if is_floating(held.dtype)} or {"float32"}
        for wanted in (each for each in (device, dtype) if each is not None):
            name = str(wanted).removeprefix("torch.").removesuffix(":0")
            if name != self._instance.origin.device.removesuffix(":0") and {name} != dtypes:
                raise ArgumentError(
                    f"a loaded module cannot change to {wanted}: "
                    "give load() the device, or save the model in that dtype"
                )
        return self

    def cpu(self) -> Self:
        return ModuleTree.to(self, "cpu")

    def float(self) -> Self:
        return ModuleTree.to(self, "float32")

    def __getattr__(self, name: str) -> Any:
        if "_instance" in vars(self):
            owner = self._object
            if _is_module(owner.attributes.get(name)):
                return self._child(name)
            for values in (owner.attributes, owner.type.constants, {"training": False}):
                if name in values:
                    return self._shown(values[name])
        raise AttributeError(f"the module has no method or attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        """As in torch, a name that the model lacks becomes a plain Python attribute."""
        owner = self._object
        if name in owner.type.constants or name in owner.type.methods:
            raise StateError(f"{name} is a constant or a method of the model, so it cannot be set")
        if _is_module(owner.attributes.get(name)):
            raise StateError(f"the submodule {name} cannot be replaced")
        if name not in owner.type.attributes:
            super().__setattr__(name, value)
            return
        given = from_torch(value) if self._instance.origin.uses_torch else value
        checked = convert_argument(argument_converter(owner.type.attributes[name]), given, name)
        self._instance.assign((*self._path, name), _with_own_tensors(checked))

    def __dir__(self) -> list[str]:
        type_ = self._object.type
        return [*super().__dir__(), *type_.methods, *type_.attributes, *type_.constants]

    def _child(self, name: str) -> Self:
        if name not in self._children:
            self._children[name] = type(self)(self._instance, (*self._path, name))
        return self._children[name]

    def _tensors(self, *kinds: str) -> Iterator[tuple[str, Tensor]]:
        for path, module in ModuleTree.named_modules(self):
            owner = module._object
            for name in (name for kind in kinds for name in getattr(owner.type, kind)):
                if isinstance(held := owner.attributes.get(name), np.ndarray):
                    yield _joined(path, name), held

    def _distinct_tensors(self, kind: str) -> Iterator[tuple[str, Any]]:
        first: dict[int, tuple[str, Tensor]] = {}
        for name, held in self._tensors(kind):
            first.setdefault(id(held), (name, held))
        return ((name, self._shown(held)) for name, held in first.values())

    def _shown(self, value: Any) -> Any:
        """Plans would miss a write to it, so its tensors refuse one."""
        shown = read_only(value)
        return to_read_only_torch(shown) if self._instance.origin.uses_torch else shown


def read_only(value: Any) -> Any:
    match value:
        case np.ndarray():
            value = value.view()
            value.flags.writeable = False
        case list() | tuple():
            return type(value)(map(read_only, value))
        case dict():
            return {key: read_only(item) for key, item in value.items()}
    return value


def _with_own_tensors(value: Any) -> Any:
    return value if isinstance(value, ScriptObject) else copy.deepcopy(value)


def _is_module(value: Any) -> bool:
    return isinstance(value, ScriptObject) and value.type.is_module


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
