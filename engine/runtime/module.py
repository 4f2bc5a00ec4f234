"""A loaded model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backends import backend_for
from ..errors import NotFoundError, StateError
from ..ir import Function, Graph
from ..ir.dtypes import Tensor
from ..ir.objects import EnumValue, ScriptObject
from ..ir.types import ClassType
from ..limits import exhaustion_as_limit
from .executor import Toolchain
from .instance import Instance, Origin, Path
from .launchers import Launcher
from .method import Method
from .module_tree import ModuleTree, read_only
from .program import Program, functions_of
from .state import attributes_of

_NAMES_THAT_YIELD = frozenset(name for name in dir(ModuleTree) if not name.startswith("_"))


class Module(ModuleTree):
    """`module(x)` calls `forward`, with its hooks, and `module.name(x)` any method."""

    _methods: dict[str, Method]
    _has_hooks: bool

    def __init__(self, instance: Instance, path: Path = ()) -> None:
        super().__init__(instance, path)
        type_ = self._object.type
        vars(self).update(_methods={}, _has_hooks=bool(type_.pre_hooks or type_.hooks))
        for name in _NAMES_THAT_YIELD.intersection(type_.methods):  # as to a model's own `eval`
            vars(self)[name] = self.get_method(name)

    @classmethod
    @exhaustion_as_limit()
    def from_graph(cls, graph: Graph, device: str = "cpu") -> Module:
        """A module whose `forward` is `graph`. Several outputs come back as a tuple."""
        graph.check()
        type_ = ClassType("__torch__.Graph", is_module=True)
        type_.methods["forward"] = _as_method(graph, type_)
        program = Program(ScriptObject(type_), Toolchain(backend_for(device)))
        return cls(Instance(program, Origin(device=device)))

    @property
    def _program(self) -> Program:
        return self._instance.program_at(self._path)

    @property
    def extra_files(self) -> dict[str, bytes]:
        return self._instance.origin.extra_files

    @property
    def archive_version(self) -> int | None:
        return self._instance.origin.archive_version

    @property
    def method_names(self) -> list[str]:
        return list(functions_of(self._object))

    def get_method(self, name: str) -> Method:
        if name not in self._methods:
            if name not in self.method_names:
                present = ", ".join(self.method_names) or "none"
                raise NotFoundError(f"the module has no method {name!r}; it has: {present}")
            self._methods[name] = Method(self, self._object.type.methods[name])
        return self._methods[name]

    @property
    def warnings(self) -> list[str]:
        return self._program.findings.warnings

    @property
    def unsupported_operators(self) -> list[str]:
        return self._program.findings.unsupported_operators

    @property
    def state_names(self) -> list[str]:
        """The dotted names of the attributes that methods may change."""
        mutable = self._program.frozen.mutable
        attributes = attributes_of(self._object)
        return [path for path, owner, name in attributes if (owner.type, name) in mutable]

    @property
    def is_stateful(self) -> bool:
        return bool(self.state_names)

    def named_tensors(self) -> dict[str, Tensor]:
        """Parameters, buffers and other tensors. They are read-only: plans hold copies."""
        values = {path: owner.attributes[name] for path, owner, name in attributes_of(self._object)}
        return {path: read_only(v) for path, v in values.items() if isinstance(v, np.ndarray)}

    def attribute(self, path: str) -> Any:
        """The present value of an attribute, such as `"encoder.steps"`."""
        for candidate, owner, name in attributes_of(self._object):
            if candidate == path:
                return read_only(owner.attributes[name])
        raise NotFoundError(f"the module has no attribute {path!r}")

    def new_session(self) -> Module:
        """A module with a copy of the present state, which shares weights and plans."""
        return Module(self._instance.copy(), self._path)

    def compile_in_background(self, launcher: Launcher | None) -> None:
        """Build final plans on `launcher`, and answer from the earlier plans meanwhile."""
        self._program.toolchain.background = launcher

    def flush(self) -> None:
        """Forget the profiles and plans of every method."""
        self._instance.flush()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        forward = self.get_method("forward")
        if not self._has_hooks:
            return forward(*args, **kwargs)
        type_, inputs = self._object.type, tuple(forward.normalize(args, kwargs))
        for name in type_.pre_hooks:
            if (changed := self.get_method(name)(inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        result = forward(*inputs)
        for name in type_.hooks:
            if (changed := self.get_method(name)(inputs, result)) is not None:
                result = changed
        return result

    def __getattr__(self, name: str) -> Any:
        """The model's own names come first, and then what torch tells of a module."""
        if "_methods" not in vars(self):
            raise AttributeError(name)
        type_ = self._object.type
        if name in self._methods or (name in type_.methods and name in self.method_names):
            return self.get_method(name)
        if name not in type_.attributes:
            if name in ("code", "graph") and "forward" in type_.methods:
                return getattr(self.get_method("forward"), name)
            if name == "original_name":
                return type_.name.rpartition(".")[2]
        return super().__getattr__(name)

    def __copy__(self) -> Module:
        return self.new_session()

    def __deepcopy__(self, memo: dict[int, Any]) -> Module:
        """Weights are shared, which cannot show: they are read-only, and setting replaces them."""
        return self.new_session()

    def __reduce__(self) -> tuple[Any, ...]:
        reload = self._instance.origin.reload
        if reload is None or self._instance.origin.has_edited_graphs:
            raise StateError("a module whose graph was given or edited cannot be pickled")
        changes = {
            path: value.name if isinstance(value, EnumValue) else value
            for path, value in self._instance.changes().items()
            if not isinstance(value, ScriptObject)
        }
        return _restored, (reload, changes, self._path)

    def __repr__(self) -> str:
        return f"<Module {self._object.type.name} with {', '.join(self.method_names)}>"


def _restored(reload: Callable[[], Module], changes: dict[Path, Any], path: Path) -> Module:
    instance = reload()._instance
    for place, value in changes.items():
        old = instance.object_at(place[:-1]).attributes.get(place[-1])
        if isinstance(old, EnumValue):
            changes[place] = EnumValue(old.type, value, old.type.members[value])
    instance.assign_all(changes)
    return Module(instance, path)


def _as_method(body: Graph, owner: ClassType) -> Function:
    """A method's graph as torch prints it already begins with `self`; any other gains one."""
    graph = Graph()
    owner_value = graph.add_input("self", owner)
    has_self = bool(body.inputs) and isinstance(body.inputs[0].type, ClassType)
    inputs = [owner_value] if has_self else []
    for value in body.inputs[len(inputs) :]:
        stem, _, suffix = value.debug_name.rpartition(".")
        inputs.append(graph.add_input(stem if suffix.isdecimal() else value.debug_name, value.type))
    outputs = graph.insert_graph(body, inputs)
    graph.register_output(outputs[0] if len(outputs) == 1 else graph.insert_tuple(outputs))
    return Function.of_graph("forward", graph)
