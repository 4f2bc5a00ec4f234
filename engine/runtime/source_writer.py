"""Writes one Python function in which no text comes from the model.

Values get counter names. Every string, constant and kernel is reached through a table, and the
function sees no builtins.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..ir import Value
from .tracebacks import LINE_TABLE, Origin


class SourceWriter:
    def __init__(self) -> None:
        self.origin: Origin | None = None  # of the lines being written
        self.depth = 0
        self._lines: list[str] = []
        self._origins: dict[int, Origin] = {}
        self._table: dict[str, Any] = {"__builtins__": {}, LINE_TABLE: self._origins}
        self._entries: dict[int, str] = {}
        self._names: dict[Value, str] = {}

    @property
    def text(self) -> str:
        return "\n".join(self._lines) + "\n"

    def name(self, value: Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def names(self, values: Iterable[Value]) -> str:
        """Each with a trailing comma, so that the text is a tuple of any length."""
        return " ".join(f"{self.name(value)}," for value in values)

    def entry(self, held: Any) -> str:
        """The name under which the function finds `held`."""
        if id(held) not in self._entries:
            name = f"{'k' if callable(held) else 'c'}{len(self._entries)}"
            self._entries[id(held)] = name
            self._table[name] = held
        return self._entries[id(held)]

    def bind_constant(self, value: Value, held: Any) -> None:
        self._names[value] = self.entry(held)

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.entry(function)}({', '.join(arguments)})"

    def line(self, text: str) -> None:
        self._lines.append("    " * self.depth + text)
        if self.origin is not None:
            self._origins[len(self._lines)] = self.origin

    @contextmanager
    def suite(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self.depth += 1
        start = len(self._lines)
        yield
        if len(self._lines) == start:
            self.line("pass")
        self.depth -= 1

    def function(self, name: str) -> Callable[..., Any]:
        exec(compile(self.text, "<jitserve plan>", "exec"), self._table)
        function: Callable[..., Any] = self._table.pop(name)  # leaves no cycle to keep weights
        return function
