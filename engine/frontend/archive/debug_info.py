"""Maps places in an archive's code to the source that the model's author wrote."""

import ast
import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from typing import Any

from ...errors import JitError
from ...ir.source import Source, SourceRange
from ...limits import check_limit
from ..compiler import SourceFile
from .container import Entry
from .unpickler import Vocabulary, unpickle

_TRACED_FRAME = re.compile(r"^(.+)\((\d{1,9})\): \S+$", re.MULTILINE)
_INSIDE_TORCH = re.compile(r"[/\\]torch[/\\]")
_TRACER = re.compile(r"[/\\]torch[/\\]jit[/\\]")


class ArchiveFile(SourceFile):
    """A file of code with its `.debug_pkl`, which is unpacked only when a range is shown."""

    def __init__(self, text: str, filename: str, debug_entry: Entry | None) -> None:
        super().__init__(Source(text, filename))
        self._debug_entry = debug_entry

    def __reduce__(self) -> tuple[Any, ...]:
        return ArchiveFile, (self.source.text, self.source.filename, self._debug_entry)

    def origin_of(self, node: ast.AST) -> SourceRange:
        return _LazyRange(self, node) if self._debug_entry else self.range_of(node)

    def authors_range(self, node: ast.AST) -> SourceRange:
        """Debug information is optional, so where it is damaged the archive's code is shown."""
        in_archive = self.range_of(node)
        try:
            return self._look_up(self._line_offsets[in_archive.line - 1] + in_archive.column)
        except (JitError, LookupError, TypeError, ValueError):
            return in_archive

    @cached_property
    def _line_offsets(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self.source.lines), initial=0))

    @cached_property
    def _debug_table(self) -> tuple[Any, Any]:
        """Shared strings, and records of (offset, (source, start, end)) in order of offset."""
        assert self._debug_entry is not None
        try:
            check_limit("pickle_bytes", self._debug_entry.size)
            table = unpickle(self._debug_entry.unpack(), _IntLists(), self._debug_entry.name)
        except JitError:
            return (), ()
        match table:
            case ("FORMAT_WITH_STRING_TABLE", strings, records):
                return strings, records
        return (), table

    def _look_up(self, offset: int) -> SourceRange:
        strings, records = self._debug_table
        record = records[bisect_right(records, offset, key=lambda record: record[0]) - 1]
        (text, path, first_line), start, end = record[1]
        if strings:
            check_limit("source_bytes", sum(len(strings[i]) for i in text))
            text, path = "".join(strings[i] for i in text), strings[path]
        if not isinstance(text, str) or not text:
            raise LookupError("the compiler generated this code")
        if _TRACED_FRAME.match(text):
            return _traced_range(text)
        source = Source(text, _file_name(str(path or "<string>")), int(first_line) or 1)
        return _scripted_range(source, start, end)


class _IntLists(Vocabulary):
    def find_global(self, module: str, name: str) -> Any:
        return name if name == "build_intlist" else super().find_global(module, name)

    def reduce(self, maker: Any, arguments: tuple[Any, ...]) -> Any:
        return arguments[0]


class _LazyRange(SourceRange):
    """Fills in its fields when one of them is first read."""

    __slots__ = ("_place",)
    _place: tuple[ArchiveFile, ast.AST]

    def __init__(self, file: ArchiveFile, node: ast.AST) -> None:
        object.__setattr__(self, "_place", (file, node))

    def __getattr__(self, name: str) -> Any:
        if name not in SourceRange.__slots__:
            raise AttributeError(name)
        file, node = self._place
        found = file.authors_range(node)
        for field in SourceRange.__slots__:
            object.__setattr__(self, field, getattr(found, field))
        return getattr(found, name)

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        file, node = self._place
        return _LazyRange, (file, ast.copy_location(ast.Pass(), node))


def _scripted_range(source: Source, start: int, end: int) -> SourceRange:
    before = source.text.encode(errors="replace")[:start].decode(errors="replace")
    column = len(before.rpartition("\n")[2])
    line = source.first_line + before.count("\n")
    return SourceRange(source, line, column, column + end - start)


def _traced_range(stack: str) -> SourceRange:
    """A trace records Python's stack, innermost first, but no text. Prefer the model's frame."""
    frames = _TRACED_FRAME.findall(stack)
    path, line = frames[0]
    for frame in frames:
        if _TRACER.search(frame[0]):
            break
        if not _INSIDE_TORCH.search(frame[0]):
            path, line = frame
            break
    return SourceRange(Source("", _file_name(path), int(line)), int(line))


def _file_name(path: str) -> str:
    """Folders often name their owner, and ranges are shown to remote callers."""
    return path.replace("\\", "/").rpartition("/")[2]
