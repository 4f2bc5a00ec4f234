"""The three forms that a module comes in, and how a file's form is told."""

import json
import re
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Literal

from ..engine import Module, compile_source, load, parse_ir
from ..engine.errors import CompileError, JitError
from ..engine.limits import check_limit
from .errors import InvalidRequestError

SourceKind = Literal["archive", "source", "ir"]

_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
_IR = re.compile(r"^[ \t]*graph\(", re.MULTILINE)
_SOURCE = re.compile(r"(^|\r)[^\S\r\n]*def\s\w", re.MULTILINE)  # any space, even a wrong one
_encoding_of = lru_cache(json.detect_encoding)  # It reads four bytes, of every request.


def decode_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 as PowerShell writes it, with or without a byte order mark."""
    return data.decode(_encoding_of(data[:4]), errors)


def head_of(path: Path) -> str:
    with path.open("rb") as file:
        return decode_text(file.read(_HEAD_BYTES), errors="replace")


def kind_of(path: Path) -> SourceKind:
    """Whatever is not plainly text counts as an archive, whose reader says what is wrong."""
    head = head_of(path)
    if head.startswith("PK\x03\x04"):
        return "archive"
    if _IR.search(head):
        return "ir"
    return "source" if _SOURCE.search(head) else "archive"


def open_module(
    path: Path, kind: SourceKind, device: str = "cpu", precision: str | None = None
) -> Module:
    if kind == "archive":
        return load(path, device, precision=precision)
    if precision is not None:
        raise InvalidRequestError("precision applies to the weights of an archive, not to text")
    check_limit("source_bytes", path.stat().st_size)
    try:
        text = re.sub(r"\r\n?", "\n", decode_text(path.read_bytes()))
    except UnicodeDecodeError as error:
        raise CompileError(f"the text is neither UTF-8 nor UTF-16: {error}") from error
    if kind == "ir":
        return Module.from_graph(parse_ir(text), device)
    return compile_source(text, device)


def checksum_warnings(path: Path) -> list[str]:
    """torch never checks a zip's checksums, and can be told to write zeros for them."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if entry.CRC]
            check_limit("zip_entries", len(entries))
            check_limit("unpacked_bytes", sum(entry.file_size for entry in entries))
            wrong = [entry.filename for entry in entries if not _is_intact(archive, entry)]
    except (zipfile.BadZipFile, JitError, OSError, OverflowError, RuntimeError, ValueError):
        return []  # It is text, or its loader will say what is wrong.
    names = ", ".join(wrong[:3]) + (f" and {len(wrong) - 3} more" if len(wrong) > 3 else "")
    return [f"the archive may be damaged: the zip checksum is wrong for {names}"] if wrong else []


def _is_intact(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bool:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return True  # The loader refuses it, and zipfile would unpack it without a bound.
    try:
        with archive.open(entry) as file:
            while file.read(_BLOCK_BYTES):
                pass
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False
    return True
