"""Compile-time data on a node, in torch's fifteen kinds."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self, cast

from ..errors import IRError
from .dtypes import Tensor
from .types import Type

if TYPE_CHECKING:
    from .graph import Graph


class AttributeKind(StrEnum):
    F = "f"
    FS = "fs"
    C = "c"
    CS = "cs"
    I = "i"  # noqa: E741
    IS = "is"
    S = "s"
    SS = "ss"
    T = "t"
    TS = "ts"
    G = "g"
    GS = "gs"
    TY = "ty"
    TYS = "tys"
    IVAL = "ival"


class Attributes:
    """A getter is named after its kind and converts nothing; its setter ends in `_`."""

    __slots__ = ("_attributes",)

    def __init__(self) -> None:
        self._attributes: dict[str, tuple[AttributeKind, Any]] = {}

    @property
    def has_attributes(self) -> bool:
        return bool(self._attributes)

    @property
    def num_attributes(self) -> int:
        return len(self._attributes)

    @property
    def attribute_names(self) -> list[str]:
        return list(self._attributes)

    def has_attribute(self, name: str) -> bool:
        return name in self._attributes

    def kind_of(self, name: str) -> AttributeKind:
        return self._entry(name)[0]

    def attribute(self, name: str) -> Any:
        """The attribute's value, whatever its kind."""
        return self._entry(name)[1]

    def set_attribute(self, name: str, kind: AttributeKind | str, value: Any) -> Self:
        self._attributes[name] = AttributeKind(kind), value
        return self

    def remove_attribute(self, name: str) -> Self:
        self._entry(name)
        del self._attributes[name]
        return self

    def copy_attributes(self, other: Attributes) -> Self:
        """Replace all attributes with `other`'s: graphs deeply, tensors by reference."""
        self._attributes = {
            name: (kind, _copied(kind, value)) for name, (kind, value) in other._attributes.items()
        }
        return self

    def _entry(self, name: str) -> tuple[AttributeKind, Any]:
        if name not in self._attributes:
            raise IRError(f"the node has no attribute {name!r}")
        return self._attributes[name]

    def _get(self, name: str, wanted: AttributeKind) -> Any:
        kind, value = self._entry(name)
        if kind is not wanted:
            raise IRError(f"the attribute {name!r} is of kind {kind}, not {wanted}")
        return value

    def f(self, name: str) -> float:
        return cast("float", self._get(name, AttributeKind.F))

    def f_(self, name: str, value: float) -> Self:
        return self.set_attribute(name, AttributeKind.F, float(value))

    def fs(self, name: str) -> list[float]:
        return list(self._get(name, AttributeKind.FS))

    def fs_(self, name: str, values: Iterable[float]) -> Self:
        return self.set_attribute(name, AttributeKind.FS, [float(value) for value in values])

    def c(self, name: str) -> complex:
        return cast("complex", self._get(name, AttributeKind.C))

    def c_(self, name: str, value: complex) -> Self:
        return self.set_attribute(name, AttributeKind.C, complex(value))

    def cs(self, name: str) -> list[complex]:
        return list(self._get(name, AttributeKind.CS))

    def cs_(self, name: str, values: Iterable[complex]) -> Self:
        return self.set_attribute(name, AttributeKind.CS, [complex(value) for value in values])

    def i(self, name: str) -> int:
        return cast("int", self._get(name, AttributeKind.I))

    def i_(self, name: str, value: int) -> Self:
        return self.set_attribute(name, AttributeKind.I, int(value))

    def ints(self, name: str) -> list[int]:
        return list(self._get(name, AttributeKind.IS))

    def is_(self, name: str, values: Iterable[int]) -> Self:
        return self.set_attribute(name, AttributeKind.IS, [int(value) for value in values])

    def s(self, name: str) -> str:
        return cast("str", self._get(name, AttributeKind.S))

    def s_(self, name: str, value: str) -> Self:
        return self.set_attribute(name, AttributeKind.S, value)

    def ss(self, name: str) -> list[str]:
        return list(self._get(name, AttributeKind.SS))

    def ss_(self, name: str, values: Iterable[str]) -> Self:
        return self.set_attribute(name, AttributeKind.SS, list(values))

    def t(self, name: str) -> Tensor:
        return cast("Tensor", self._get(name, AttributeKind.T))

    def t_(self, name: str, value: Tensor) -> Self:
        return self.set_attribute(name, AttributeKind.T, value)

    def ts(self, name: str) -> list[Tensor]:
        return list(self._get(name, AttributeKind.TS))

    def ts_(self, name: str, values: Iterable[Tensor]) -> Self:
        return self.set_attribute(name, AttributeKind.TS, list(values))

    def g(self, name: str) -> Graph:
        return cast("Graph", self._get(name, AttributeKind.G))

    def g_(self, name: str, value: Graph) -> Self:
        return self.set_attribute(name, AttributeKind.G, value)

    def gs(self, name: str) -> list[Graph]:
        return list(self._get(name, AttributeKind.GS))

    def gs_(self, name: str, values: Iterable[Graph]) -> Self:
        return self.set_attribute(name, AttributeKind.GS, list(values))

    def ty(self, name: str) -> Type:
        return cast("Type", self._get(name, AttributeKind.TY))

    def ty_(self, name: str, value: Type) -> Self:
        return self.set_attribute(name, AttributeKind.TY, value)

    def tys(self, name: str) -> list[Type]:
        return list(self._get(name, AttributeKind.TYS))

    def tys_(self, name: str, values: Iterable[Type]) -> Self:
        return self.set_attribute(name, AttributeKind.TYS, list(values))

    def ival(self, name: str) -> Any:
        return self._get(name, AttributeKind.IVAL)

    def ival_(self, name: str, value: Any) -> Self:
        return self.set_attribute(name, AttributeKind.IVAL, value)


def _copied(kind: AttributeKind, value: Any) -> Any:
    if kind is AttributeKind.G:
        return value.copy()
    return [graph.copy() for graph in value] if kind is AttributeKind.GS else value
