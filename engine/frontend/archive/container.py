"""The zip file around an archive: its entries as bytes, and its storages as arrays."""

import io
import mmap
import os
import stat
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from ...errors import ArchiveError
from ...ir.dtypes import Tensor
from ...limits import check_limit
from .foreign import HEAD_SIZE, explain_file

ArchiveSource = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, then the lengths of name and padding
_LOCAL_SIGNATURE = b"PK\x03\x04"
_ALIGNMENT = 64
_MARKERS = ("data.pkl", "archive_format")
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


@dataclass(frozen=True)
class Entry:
    """An entry's bytes as the file holds them. It outlives the file, and unpacks on demand."""

    name: str
    packed: bytes
    size: int
    is_deflated: bool

    def unpack(self) -> bytes:
        data = self.packed
        if self.is_deflated:
            try:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, self.size + 1)
            except zlib.error as error:
                raise _damaged(self.name) from error
        if len(data) != self.size:
            raise _damaged(self.name)
        return data


class Contents(dict[str, Entry | Tensor]):
    """The entries that a load read. It costs little, since weights are views of the storages.

    It is pickled as the bytes of an archive.
    """

    def to_zip(self) -> bytes:
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.writestr("archive/byteorder", sys.byteorder)  # Storages were swapped to it.
            for name, held in self.items():
                if name != "byteorder":
                    data = held.unpack() if isinstance(held, Entry) else held.data
                    archive.writestr(f"archive/{name}", data)
        return file.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self.to_zip(),)


class Container:
    """Entries go by their names inside the archive's one root folder."""

    def __init__(self, file: io.BufferedIOBase, mapping: mmap.mmap | None) -> None:
        self._file = file
        self._mapping = mapping
        self.contents = Contents()
        self._length = file.seek(0, os.SEEK_END)
        listed = [info for info in _read_directory(file) if not info.filename.endswith("/")]
        check_limit("zip_entries", len(listed))
        check_limit("unpacked_bytes", sum(info.file_size for info in listed))
        if sum(info.compress_size for info in listed) > self._length:
            raise ArchiveError("the archive is damaged: its entries overlap or are cut short")
        self.full_names = [info.filename for info in listed]
        root = _root_folder(self.full_names)
        self._entries = {
            info.filename.removeprefix(root): info
            for info in listed
            if info.filename.startswith(root)
        }

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def names_under(self, folder: str) -> list[str]:
        return [name for name in self._entries if name.startswith(folder)]

    def entry(self, name: str) -> Entry:
        info = self._seek(name)
        is_deflated = info.compress_type == zipfile.ZIP_DEFLATED
        entry = Entry(name, self._file.read(info.compress_size), info.file_size, is_deflated)
        self.contents[name] = entry
        return entry

    def read(self, name: str, limit: str = "allocation_bytes") -> bytes:
        entry = self.entry(name)
        check_limit(limit, entry.size)
        return entry.unpack()

    def read_word(self, name: str) -> str:
        return self.read(name, "source_bytes")[:20].decode(errors="replace").strip()

    def storage(self, name: str) -> Tensor:
        """An entry as writable, aligned bytes. Writes never reach the file."""
        self.contents[name] = storage = self._read_storage(name)
        return storage

    def _read_storage(self, name: str) -> Tensor:
        info = self._seek(name)
        start, size = self._file.tell(), info.file_size
        if info.compress_type == zipfile.ZIP_DEFLATED:
            return np.frombuffer(self.read(name), np.uint8).copy()
        if size != info.compress_size:
            raise _damaged(name)
        if self._mapping is not None and size and start % _ALIGNMENT == 0:
            return np.frombuffer(memoryview(self._mapping)[start : start + size], np.uint8)
        data = np.empty(size, np.uint8)
        if self._file.readinto(data.data) != size:
            raise _damaged(name)
        return data

    def _seek(self, name: str) -> zipfile.ZipInfo:
        """Go to an entry's data. Only its local header tells how much padding comes first."""
        info = self._entries.get(name)
        if info is None:
            raise ArchiveError(f"the archive lacks its entry {name!r}")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ArchiveError(f"the entry {name!r} uses a compression that torch never writes")
        if not 0 <= info.header_offset <= self._length - _LOCAL_HEADER.size:
            raise _damaged(name)
        self._file.seek(info.header_offset)
        signature, *lengths = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        start = self._file.seek(sum(lengths), os.SEEK_CUR)
        if signature != _LOCAL_SIGNATURE or start + info.compress_size > self._length:
            raise _damaged(name)
        return info


@contextmanager
def open_container(source: ArchiveSource, use_mmap: bool | None) -> Iterator[Container]:
    """Only a path can be mapped, and by default only a read-only one: see `_map`."""
    try:
        if isinstance(source, str | os.PathLike):
            if "\0" in os.fsdecode(source):
                raise ArchiveError("cannot read the archive: its path holds a null byte")
            with open(source, "rb") as file:
                yield Container(file, _map(file, use_mmap))
        else:
            yield Container(_as_seekable(source), None)
    except OSError as error:
        raise ArchiveError(f"cannot read the archive: {error}") from error


def _as_seekable(source: Any) -> io.BufferedIOBase:
    try:
        if isinstance(source, io.BufferedIOBase) and source.seekable():
            return source
        data = source.read() if hasattr(source, "read") else source
    except ValueError as error:  # closed, or opened as text
        raise ArchiveError(f"cannot read the archive as a binary file: {error}") from error
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ArchiveError(
            f"an archive is a path, bytes or a binary file, not a {type(source).__name__}"
        )
    return io.BytesIO(data)


def _map(file: BinaryIO, use_mmap: bool | None) -> mmap.mmap | None:
    """Map copy-on-write. A file that is overwritten under its mapping crashes the process."""
    status = os.fstat(file.fileno())
    if use_mmap is None:
        use_mmap = not status.st_mode & _WRITE_BITS
    if not use_mmap or status.st_size == 0:
        return None
    try:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except OSError:
        return None  # some file systems cannot map, and copying gives the same answers


def _read_directory(file: Any) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(file) as directory:
            return directory.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError, OSError) as error:
        file.seek(0)
        raise ArchiveError(explain_file(file.read(HEAD_SIZE))) from error


def _root_folder(names: list[str]) -> str:
    """Where the entry lies that marks a TorchScript archive, or a `.pt2` file."""
    parts = (name.rpartition("/") for name in names)
    folders = [folder + slash for folder, slash, last in parts if last in _MARKERS]
    return min(folders, key=len, default="")


def _damaged(name: str) -> ArchiveError:
    return ArchiveError(f"the archive is damaged: its entry {name!r} cannot be unpacked")
