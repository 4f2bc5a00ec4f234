"""What a name or an expression can stand for while compiling. Only a `Value` exists at run time."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...ir import Function, Value
from ...ir.types import Type

Caller = Callable[[Function, list[Any]], Any]


@dataclass(frozen=True)
class Builtin:
    """A name that the language provides, or a part of one: `len`, `torch`, `torch.linalg.norm`."""

    path: str


@dataclass(frozen=True, eq=False)
class Known:
    """A global whose value is known, such as `math.pi` or one of an archive's constants."""

    held: Any
    type: Type | None = None
    is_shared: bool = False  # no code changes it, so a container need not be built at each use


@dataclass(frozen=True)
class Member:
    """`owner.name`, about to be called."""

    owner: Value | Type
    name: str


@dataclass(frozen=True)
class Macro:
    """A function that is compiled anew at each call, for the types and constants it is given.

    With a `library` it is one of ours. Without, it is a nested `def` and sees its caller's names.
    """

    definition: ast.FunctionDef
    library: Program | None = None


@dataclass(frozen=True)
class Undefined:
    """A variable that cannot be read here. That is an error only if the code tries."""

    reason: str


Symbol = Value | Function | Type | Builtin | Known | Member | Macro | Undefined


class Program(ABC):
    """The global names of an archive or of a source text."""

    def __init__(self, call: Caller, archive_version: int | None = None) -> None:
        self.call = call
        self.archive_version = archive_version
        self.source_size = 0
        self.work = 0  # the steps spent on compiling all its functions
        self.defined: dict[str, Symbol] = {}
        self.field_defaults: dict[str | None, dict[str, Any]] = {}  # of each named tuple

    @property
    def is_archive(self) -> bool:
        return self.archive_version is not None

    @abstractmethod
    def find(self, path: str) -> Symbol | None:
        """What the program itself defines or imports under a dotted name."""
