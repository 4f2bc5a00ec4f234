"""One copy of a model's attributes, with the programs that are right for their values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from blake3 import blake3

from ..ir import Function, Graph, constant_of
from ..ir.objects import ScriptObject
from ..limits import exhaustion_as_limit
from .program import Program
from .state import Mutable, attributes_of, copy_state

Path = tuple[str, ...]  # the attributes that lead from the root to a submodule or a value
Snapshot = tuple[str, list[bytes]]  # a graph's text, and a hash of each tensor, which that omits


@dataclass(frozen=True)
class Origin:
    """Where a model came from, and how it was loaded."""

    reload: Callable[[], Any] | None = None  # gives the module afresh, and can be pickled
    device: str = "cpu"
    uses_torch: bool = False
    extra_files: dict[str, bytes] = field(default_factory=dict)
    archive_version: int | None = None
    examples: Mapping[str, tuple[list[Any], dict[str, Any]]] = field(default_factory=dict)
    _snapshots: dict[Function, Snapshot] = field(default_factory=dict)

    def note_graph(self, function: Function) -> None:
        """Call it before a user gets the graph."""
        if function not in self._snapshots:
            self._snapshots[function] = _snapshot(function.graph)

    @property
    def has_edited_graphs(self) -> bool:
        return any(_snapshot(function.graph) != old for function, old in self._snapshots.items())


def _snapshot(graph: Graph) -> Snapshot:
    held = [constant_of(node.output()) for node in graph.find_all("prim::Constant")]
    tensors = [each for each in held if isinstance(each, np.ndarray)]
    return str(graph), [blake3(each.tobytes()).digest() for each in tensors]


class Instance:
    """A module and its submodules are views of one of these.

    Plans hold as constants whatever no method changes. So to change that, an instance moves to a
    new program, and leaves the old one as it is to the sessions that share it.
    """

    def __init__(self, program: Program, origin: Origin, root: ScriptObject | None = None) -> None:
        self.origin = origin
        self.root = root or program.root
        self.on_change: list[Callable[[], None]] = []
        self._programs: dict[Path, Program] = {(): program}
        self._assigned: set[Path] = set()

    def object_at(self, path: Path) -> ScriptObject:
        return reduce(lambda owner, name: owner.attributes[name], path, self.root)

    def program_at(self, path: Path) -> Program:
        while path not in self._programs:
            whole = self._programs[()]
            part = Program(self.object_at(path), whole.toolchain, whole.frozen.mutable)
            if more_state := part.frozen.mutable - whole.frozen.mutable:
                self._renew({}, more_state)  # It has a method that the root never calls.
            else:
                self._programs[path] = part
        return self._programs[path]

    def copy(self) -> Instance:
        program = self._programs[()]
        with exhaustion_as_limit():
            copy = Instance(program, self.origin, copy_state(self.root, program.frozen.mutable))
        copy._assigned = set(self._assigned)
        return copy

    def assign(self, path: Path, value: Any) -> None:
        """A constant that is assigned twice becomes state, so that plans are not built forever."""
        owner, name = self.object_at(path[:-1]), path[-1]
        if (owner.type, name) in self._programs[()].frozen.mutable:
            owner.attributes[name] = value
        else:
            self._renew({path: value}, {(owner.type, name)} if path in self._assigned else set())
        self._assigned.add(path)

    def assign_all(self, values: Mapping[Path, Any]) -> None:
        if values:
            self._renew(values, set())
            self._assigned.update(values)

    def changes(self) -> dict[Path, Any]:
        """The values that may differ from the loaded ones."""
        mutable, found = self._programs[()].frozen.mutable, set(self._assigned)
        for dotted, owner, name in attributes_of(self.root):
            if (owner.type, name) in mutable:
                found.add((*dotted.removesuffix(name).split(".")[:-1], name))
        return {path: self.object_at(path[:-1]).attributes[path[-1]] for path in found}

    def flush(self) -> None:
        for program in self._programs.values():
            program.flush()

    def _renew(self, values: Mapping[Path, Any], more_state: Mutable) -> None:
        old = self._programs[()]
        self.root = copy_state(self.root, more_state)
        for path, value in values.items():
            self.object_at(path[:-1]).attributes[path[-1]] = value
        unfrozen = old.unfrozen | more_state
        self._programs = {(): Program(self.root, old.toolchain, unfrozen, old.provenance)}
        for notify in self.on_change:
            notify()
