"""SSA values and their uses."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..errors import IRError
from .types import TENSOR, Type

if TYPE_CHECKING:
    from .graph import Graph
    from .node import Node


class Use(NamedTuple):
    user: Node
    offset: int


class Value:
    """An output of a node. The inputs of a block are the outputs of its `prim::Param`."""

    __slots__ = ("_name", "_type", "_uses", "node", "offset", "unique")

    def __init__(self, node: Node, offset: int) -> None:
        self.node = node
        self.offset = offset
        self.unique = node.owning_graph.names.next_number()
        self._type: Type = TENSOR
        self._name: str | None = None
        self._uses: dict[Use, None] = {}  # an ordered set, kept by Node

    @property
    def owning_graph(self) -> Graph:
        return self.node.owning_graph

    @property
    def type(self) -> Type:
        return self._type

    @type.setter
    def type(self, type_: Type) -> None:
        self._type = type_
        for use in self._uses:
            use.user._forget_operator()

    @property
    def has_debug_name(self) -> bool:
        return self._name is not None

    @property
    def debug_name(self) -> str:
        """The name after `%` in IR text. A name that is taken gets a numeric suffix."""
        return self._name or str(self.unique)

    @debug_name.setter
    def debug_name(self, name: str) -> None:
        self._name = self.owning_graph.names.claim(name, self._name)

    @property
    def uses(self) -> tuple[Use, ...]:
        return tuple(self._uses)

    @property
    def num_uses(self) -> int:
        return len(self._uses)

    @property
    def has_uses(self) -> bool:
        return bool(self._uses)

    def copy_metadata(self, other: Value) -> Value:
        self.type = other.type
        if other._name is not None:
            self.debug_name = other._name
        return self

    def replace_all_uses_with(self, other: Value) -> None:
        if other.owning_graph is not self.owning_graph:
            raise IRError(f"{other} belongs to another graph")
        for user, offset in self.uses:
            user.replace_input(offset, other)

    def __repr__(self) -> str:
        return f"%{self.debug_name}"


class Names:
    """Keeps the names and numbers of one graph's values distinct."""

    def __init__(self) -> None:
        self._count = 0
        self._taken: set[str] = set()
        self._last_suffix: dict[str, int] = {}

    def next_number(self) -> int:
        self._count += 1
        return self._count - 1

    def reserve_numbers(self, highest: int) -> None:
        self._count = max(self._count, highest + 1)

    def claim(self, wanted: str, released: str | None) -> str | None:
        """A free name like `wanted`, or None if only a number would fit."""
        self._taken.discard(released or "")
        name = wanted
        if not name.isidentifier():
            name = "".join(c if c.isalnum() or c in "_." else "_" for c in wanted)
        if not name or name.isdigit():
            return None
        stem, _, suffix = name.rpartition(".")
        stem = stem if stem and suffix.isdecimal() else name
        while name in self._taken:
            self._last_suffix[stem] = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}.{self._last_suffix[stem]}"
        self._taken.add(name)
        return name
