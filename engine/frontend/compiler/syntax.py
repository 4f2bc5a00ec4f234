"""Source files: parsing them, and pointing at places in them."""

import ast
import textwrap
from collections.abc import Iterable
from typing import Any, NoReturn

from ...errors import CompileError
from ...ir.source import Source, SourceRange
from ...limits import too_deep

_LONGEST_EXACT_LINE = 1000  # counting characters for every node of a huge line is quadratic


class SourceFile:
    """Python's parser only builds the tree: nothing in it is ever compiled or run as Python."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def parse(self, text: str, first_line: int = 1) -> list[ast.stmt]:
        """The statements of `text`, which stands at `first_line` of the file."""
        try:
            module = ast.parse(text)
        except SyntaxError as error:
            line, column = (error.lineno or 1) + first_line - 1, max((error.offset or 1) - 1, 0)
            place = SourceRange(self.source, line, column, column + 1)
            raise CompileError(describe(place, error.msg)) from error
        except ValueError as error:  # a null byte or a lone surrogate
            raise CompileError(f"{self.source.filename} is not text: {error}") from error
        except (RecursionError, MemoryError) as error:  # the latter if the parser's stack is full
            raise too_deep() from error
        if first_line != 1:
            ast.increment_lineno(module, first_line - 1)
        return module.body

    def range_of(self, node: Any) -> SourceRange:
        text = self.line(node.lineno)
        end = node.end_col_offset if node.end_lineno == node.lineno else len(text)
        start = node.col_offset
        if not text.isascii() and len(text) <= _LONGEST_EXACT_LINE:  # the parser counts bytes
            encoded = text.encode(errors="replace")
            start, end = (len(encoded[:at].decode(errors="ignore")) for at in (start, end))
        return SourceRange(self.source, node.lineno, start, end)

    def origin_of(self, node: ast.AST) -> SourceRange:
        """Where an error at run time should point."""
        return self.range_of(node)

    def line(self, number: int) -> str:
        lines = self.source.lines
        return lines[number - 1] if 1 <= number <= len(lines) else ""

    def text_of(self, first_line: int, last_line: int | None) -> str:
        return textwrap.dedent("\n".join(self.source.lines[first_line - 1 : last_line])) + "\n"

    def fail(self, node: ast.AST, problem: str) -> NoReturn:
        raise CompileError(describe(self.range_of(node), problem))


def describe(place: SourceRange, problem: str) -> str:
    assert place.source is not None
    summary, newline, details = problem.partition("\n")
    where = f"{place.source.filename}, line {place.line}, column {place.column + 1}"
    return f"{where}: {summary}\n{place.highlight()}{newline}{details}".rstrip()


def dotted_name(node: ast.AST) -> str | None:
    """`a.b.c` as a string, or None for any other kind of expression."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    names = (
        inner.id
        for node in nodes
        for inner in ast.walk(node)
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store)
    )
    return list(dict.fromkeys(names))
