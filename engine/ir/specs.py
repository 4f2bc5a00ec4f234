"""What an exported program declares of its arguments and results, beyond their static types."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from .dtypes import DType
from .types import (
    BOOL,
    FLOAT,
    INT,
    NONE,
    STR,
    TENSOR,
    DictType,
    ListType,
    TupleType,
    Type,
    union_of,
)

Fixed = bool | int | float | str | None
_TYPES: dict[type, Type] = {bool: BOOL, int: INT, float: FLOAT, str: STR, type(None): NONE}


@dataclass(frozen=True)
class DynamicSize:
    """A size that varies between calls. Sizes of one name are equal within a call."""

    name: str  # a symbol, or arithmetic on symbols
    low: int | None = None
    high: int | None = None

    def admits(self, size: int) -> bool:
        return (self.low is None or size >= self.low) and (self.high is None or size <= self.high)

    @property
    def bounds(self) -> str:
        """Such as `1 <= s0 <= 64`, or "" if there are none."""
        if self.high is None:
            return "" if self.low is None else f"{self.name} >= {self.low}"
        return f"{'' if self.low is None else f'{self.low} <= '}{self.name} <= {self.high}"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class TensorSpec:
    dtype: DType
    sizes: tuple[int | DynamicSize, ...]

    @property
    def type(self) -> Type:
        return TENSOR

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.sizes))}]"


@dataclass(frozen=True)
class NumberSpec:
    """An int, float or bool that varies between calls."""

    type: Type
    size: DynamicSize | None = None  # of an int

    def __str__(self) -> str:
        return f"{self.type}({self.size})" if self.size else str(self.type)


@dataclass(frozen=True)
class FixedSpec:
    """A Python value that the export baked in: the graph is right for no other."""

    value: Fixed

    @property
    def type(self) -> Type:
        return _TYPES[type(self.value)]

    def __str__(self) -> str:
        return str(self.type)


@dataclass(frozen=True)
class ContainerSpec:
    """A tuple, list or dict with exactly these items."""

    kind: Literal["tuple", "list", "dict"]
    items: tuple[Spec, ...]
    keys: tuple[Fixed, ...] | None = None  # a dict's keys, or a named tuple's fields
    name: str | None = None  # of a named tuple

    @property
    def type(self) -> Type:
        types = tuple(item.type for item in self.items)
        if self.kind == "tuple":
            return TupleType(types, tuple(map(str, self.keys)) if self.keys else None, self.name)
        element = union_of(types or [TENSOR])
        if self.kind == "list":
            return ListType(element)
        return DictType(union_of(_TYPES[type(key)] for key in self.keys or [""]), element)

    @property
    def by_subscript(self) -> dict[Fixed, Spec]:
        subscripts = self.keys if self.kind == "dict" and self.keys else range(len(self.items))
        return dict(zip(subscripts, self.items, strict=True))

    def __str__(self) -> str:
        texts = list(map(str, self.items))
        if self.keys:
            texts = [f"{key}: {text}" for key, text in zip(self.keys, texts, strict=True)]
        opening, closing = {"tuple": ("(", ")"), "list": ("[", "]"), "dict": ("{", "}")}[self.kind]
        return f"{opening}{', '.join(texts)}{closing}"


LeafSpec = TensorSpec | NumberSpec | FixedSpec
Spec = LeafSpec | ContainerSpec


def item_path(path: str, subscript: Fixed) -> str:
    return f"{path}[{subscript!r}]"


def size_path(path: str, axis: int) -> str:
    return f"{path}.shape[{axis}]"


def leaves_of(spec: Spec, path: str = "") -> Iterator[tuple[str, LeafSpec]]:
    """Each leaf in order, with its path, such as `batch['ids'][0]`."""
    if isinstance(spec, ContainerSpec):
        for subscript, item in spec.by_subscript.items():
            yield from leaves_of(item, item_path(path, subscript))
    else:
        yield path, spec


def dynamic_sizes(specs: Iterable[Spec]) -> list[DynamicSize]:
    """Each once, in order."""
    sizes: list[int | DynamicSize | None] = []
    for _, leaf in (pair for spec in specs for pair in leaves_of(spec)):
        if not isinstance(leaf, FixedSpec):
            sizes += leaf.sizes if isinstance(leaf, TensorSpec) else [leaf.size]
    return [size for size in dict.fromkeys(sizes) if isinstance(size, DynamicSize)]
