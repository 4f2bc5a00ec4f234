"""Operators on strings, which TorchScript treats as UTF-8 bytes.

A slice may cut a character in two. Its stray bytes are held as surrogate escapes, and become
the character again when they are joined.
"""

import operator
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from ...errors import ExecutionError
from ...limits import check_limit
from ..registry import op

_SPAN = "str self, str substr, int start=0, int end=-1"
_WORD = re.compile(rb"[^\t-\r\x1c- ]+")
_LINE_BREAK = re.compile(rb"([\n-\r\x1c-\x1e])")
_INTEGER = re.compile(r"\s*[+-]?[0-9]+", re.ASCII)


def _encode(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return list(map(_encode, value)) if isinstance(value, list) else value


def _decode(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return type(value)(map(_decode, value)) if isinstance(value, list | tuple) else value


def _on_bytes(*schemas: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function that takes and gives bytes where the schemas say `str`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @op(*schemas)
        @wraps(function)
        def kernel(*args: Any) -> Any:
            return _decode(function(*map(_encode, args)))

        return function

    return register


def _check_length(length: int) -> None:
    check_limit("allocation_bytes", length)


_on_bytes("aten::len.str(str s) -> int")(len)
_on_bytes("aten::__contains__.substring(str self, str key) -> bool")(operator.contains)
_on_bytes("aten::partition(str self, str separator) -> (str, str, str)")(bytes.partition)
_on_bytes("aten::rpartition(str self, str separator) -> (str, str, str)")(bytes.rpartition)
_on_bytes('aten::rsplit(str self, str separator=" ", int max=-1) -> str[]')(bytes.rsplit)
for _name in ("upper", "lower", "swapcase", "title", "capitalize"):
    _on_bytes(f"aten::{_name}(str self) -> str")(getattr(bytes, _name))
for _name in ("isalnum", "isalpha", "isdigit", "islower", "isupper", "isspace", "istitle"):
    _on_bytes(f"aten::{_name}(str self) -> bool")(getattr(bytes, _name))
_on_bytes("aten::isdecimal(str self) -> bool", "aten::isnumeric(str self) -> bool")(bytes.isdigit)
for _name in ("strip", "lstrip", "rstrip"):
    _on_bytes(f'aten::{_name}(str self, str chars=" \\n\\t\\f\\v") -> str')(getattr(bytes, _name))
for _convert in (bin, hex, oct):
    op(f"aten::{_convert.__name__}(int i) -> str")(_convert)


@op("aten::isidentifier(str self) -> bool")
def is_identifier(text: str) -> bool:
    return text.isascii() and text.isalnum() and not text[0].isdigit()


@op("aten::isprintable(str self) -> bool")
def is_printable(text: str) -> bool:
    return text.isascii() and text.isprintable()


@_on_bytes("aten::add.str(str a, str b) -> str")
def concatenate(left: bytes, right: bytes) -> bytes:
    _check_length(len(left) + len(right))
    return left + right


@_on_bytes("aten::join(str self, str[] values) -> str")
def join(separator: bytes, parts: list[bytes]) -> bytes:
    _check_length(sum(map(len, parts)) + len(separator) * len(parts))
    return separator.join(parts)


@_on_bytes(
    "aten::__getitem__.str(str s, int index) -> str",
    "prim::StringIndex(str string, int index) -> str",
)
def character_at(text: bytes, index: int) -> bytes:
    return bytes([text[index]])


@_on_bytes("aten::slice.str(str string, int? start=None, int? end=None, int step=1) -> str")
def slice_string(text: bytes, start: int | None, end: int | None, step: int) -> bytes:
    return text[start:end:step]


@_on_bytes("aten::list(str t) -> str[]")
def characters(text: bytes) -> list[bytes]:
    return [bytes([byte]) for byte in text]


@_on_bytes("aten::ord(str string) -> int")
def ordinal(text: bytes) -> int:
    return ord(text)


@op("aten::chr(int i) -> str")
def character(code: int) -> Any:
    if not 0 <= code <= 0x10FFFF:
        raise ExecutionError("chr() arg not in range(0x110000)")
    return _decode(bytes([code % 256]))


def _span(text: bytes, start: int, end: int) -> tuple[int, bytes]:
    """Where a search begins, and the text it covers. An `end` of -1 includes the last byte."""
    start = max(0, len(text) + start) if start < 0 else start
    end = max(0, len(text) + end + 1) if end < 0 else end
    return start, text[start:end]


def _search(find_name: str, index_name: str, search: Callable[[bytes, bytes], int]) -> None:
    @_on_bytes(f"aten::{find_name}({_SPAN}) -> int")
    def find(text: bytes, wanted: bytes, start: int, end: int) -> int:
        offset, span = _span(text, start, end)
        position = search(span, wanted)
        return position if position < 0 else offset + position

    @_on_bytes(f"aten::{index_name}({_SPAN}) -> int")
    def index(*args: Any) -> Any:
        if (position := find(*args)) < 0:
            raise ExecutionError("ValueError: substring not found")
        return position


_search("find", "index.str", bytes.find)
_search("rfind", "rindex", bytes.rfind)


@_on_bytes(f"aten::count({_SPAN}) -> int")
def count(text: bytes, wanted: bytes, start: int, end: int) -> int:
    """A match counts if it begins in the span, wherever it ends."""
    offset, span = _span(text, start, end)
    return text.count(wanted, offset, offset + len(span) + len(wanted) - 1) if span else 0


@_on_bytes(f"aten::startswith({_SPAN}) -> bool")
def starts_with(text: bytes, prefix: bytes, start: int, end: int) -> bool:
    return _span(text, start, end)[1].startswith(prefix)


@_on_bytes(f"aten::endswith({_SPAN}) -> bool")
def ends_with(text: bytes, suffix: bytes, start: int, end: int) -> bool:
    return _span(text, start, end)[1].endswith(suffix)


@_on_bytes("aten::replace(str self, str old, str new, int max=-1) -> str")
def replace(text: bytes, old: bytes, new: bytes, limit: int) -> bytes:
    _check_length(len(text) + text.count(old) * len(new))
    return text.replace(old, new, limit)


@_on_bytes("aten::split.str(str self, str? separator=None, int max=-1) -> str[]")
def split(text: bytes, separator: bytes | None, limit: int) -> list[bytes]:
    return _WORD.findall(text) if separator is None else text.split(separator, limit)


@_on_bytes("aten::splitlines(str self, bool keepends=False) -> str[]")
def split_lines(text: bytes, keep_ends: bool) -> list[bytes]:
    """Unlike Python's, it takes CR LF for two breaks, and keeps a break as an item of its own."""
    parts = _LINE_BREAK.split(text)[:: 1 if keep_ends else 2]
    return parts if parts[-1] else parts[:-1]


def _padding(name: str, parameters: str) -> None:
    @_on_bytes(f"aten::{name}(str self, {parameters}) -> str")
    def pad(text: bytes, width: int, *fill: bytes) -> Any:
        _check_length(width)
        return getattr(text, name)(width, *fill)


for _name in ("center", "ljust", "rjust"):
    _padding(_name, 'int width, str fillchar=" "')


@_on_bytes("aten::zfill(str self, int width) -> str")
def zero_fill(text: bytes, width: int) -> bytes:
    _check_length(width)
    return text.rjust(width, b"0")


@_on_bytes("aten::expandtabs(str self, int tabsize=8) -> str")
def expand_tabs(text: bytes, tab_size: int) -> bytes:
    _check_length(len(text) + text.count(b"\t") * tab_size)
    return text.expandtabs(tab_size)


@op("aten::Int.str(str a) -> int")
def parse_int(text: str) -> int:
    if not _INTEGER.fullmatch(text) or not -(1 << 63) <= int(text) < 1 << 63:
        raise ExecutionError(f"invalid literal for int() with base 10: '{text}'")
    return int(text)


@op("aten::Float.str(str a) -> float")
def parse_float(text: str) -> float:
    if "_" in text or text != text.rstrip() or not text.isascii():
        raise ExecutionError(f"could not convert string to float: '{text}'")
    return float(text)
