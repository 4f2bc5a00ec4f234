"""Where a node came from: its source text, its scope and the calls it was inlined through."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True, eq=False)
class Source:
    text: str = field(repr=False)
    filename: str = "<string>"  # shown to remote callers, so never a full path
    first_line: int = 1

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


@dataclass(frozen=True, slots=True)
class SourceRange:
    """A stretch of one line. Lines count from 1 and columns from 0. The empty range is false."""

    source: Source | None = None
    line: int = 0
    column: int = 0
    end_column: int = 0

    @property
    def text(self) -> str:
        """The whole line, or "" if the source is not at hand."""
        if self.source is None:
            return ""
        index = self.line - self.source.first_line
        return self.source.lines[index].rstrip() if 0 <= index < len(self.source.lines) else ""

    def highlight(self) -> str:
        """The line, with the range underlined."""
        line = self.text.lstrip()
        if not line:
            return ""
        start = max(self.column - (len(self.text) - len(line)), 0)
        width = max(min(self.end_column - self.column, len(line) - start), 1)
        return f"    {line}\n    {' ' * start}{'^' * width}"

    def __bool__(self) -> bool:
        return self.source is not None

    def __str__(self) -> str:
        return f"{self.source.filename}:{self.line}:{self.column}" if self.source else ""


NO_RANGE = SourceRange()


@dataclass(frozen=True, slots=True)
class Scope:
    """A named part of a model, such as a submodule of a trace. The root has no name."""

    name: str = ""
    parent: Scope | None = None

    def push(self, name: str) -> Scope:
        return Scope(name, self)

    @property
    def path(self) -> str:
        names, scope = [], self
        while scope.parent is not None:
            names.append(scope.name)
            scope = scope.parent
        return "/".join(filter(None, [scope.name, *reversed(names)]))


ROOT_SCOPE = Scope()


@dataclass(frozen=True, slots=True, eq=False)
class CallStack:
    """A call to `function_name` made at `call_site`; `callee` is the next call inwards."""

    function_name: str
    call_site: SourceRange
    callee: CallStack | None = None

    def __iter__(self) -> Iterator[CallStack]:
        """The calls, outermost first."""
        call: CallStack | None = self
        while call is not None:
            yield call
            call = call.callee
