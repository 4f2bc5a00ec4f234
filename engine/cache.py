"""The cache on disk: a folder of checksummed files that any number of processes share.

An entry appears whole, by a rename, and never changes. So nobody locks anything, and a large one
can be mapped, which lets workers share its memory. What is read from here is run as native code.
"""

import mmap
import os
import pickle
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from .limits import get_limits

ALIGNMENT = 64  # of an entry's contents in memory. The checksum takes as many bytes before them.
_LEAST_MAPPED_BYTES = 1 << 20  # a mapping holds a file descriptor
_BLOCK_BYTES = 4096
_SPARED_DISK_BYTES = 256 << 20  # for whatever else is stored there, such as a server's database
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.(entry|\w+\.part)")

Bytes = np.ndarray[Any, np.dtype[np.uint8]]


class CacheWarning(RuntimeWarning):
    """Something could not be kept. The answers are the same, but the next start is slower."""


class DiskCache:
    """Whatever is missing, damaged or not to be trusted is a miss."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._room = 0  # bytes that may be written before the folder is measured again

    def has(self, key: str) -> bool:
        return self._path(key).exists()

    def read(self, key: str) -> Bytes | None:
        try:
            with self._path(key).open("rb") as file:
                stored = _contents_of(file)
        except FileNotFoundError:
            return None
        except OSError:
            stored = np.empty(0, np.uint8)
        contents = stored[ALIGNMENT:]
        if stored[:ALIGNMENT].tobytes() != _checksum(key, [contents]):
            self.remove(key)
            return None
        with suppress(OSError):  # a folder that is read-only still serves
            os.utime(self._path(key))
        return contents

    def write(self, key: str, chunks: Sequence[Any]) -> bool:
        """The chunks are flat buffers of bytes. Returns whether they were kept."""
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if not self._make_room(ALIGNMENT + sum(map(len, chunks))):
                return False
            handle, part = tempfile.mkstemp(".part", f"{key}.", self.folder)
            try:
                with open(handle, "wb") as file:
                    file.writelines([_checksum(key, chunks), *chunks])
                os.chmod(part, 0o444)
                os.replace(part, self._path(key))
            finally:
                Path(part).unlink(missing_ok=True)
        except OSError as error:
            warnings.warn(f"cannot write to {self.folder}: {error.strerror}", CacheWarning, 1)
            return False
        return True

    def load(self, key: str) -> Any:
        """What `save` was given, or None."""
        contents = self.read(key)
        return None if contents is None else pickle.loads(contents.data)

    def save(self, key: str, held: Any) -> None:
        self.write(key, [pickle.dumps(held)])

    def remove(self, key: str) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.entry"

    def _make_room(self, size: int) -> bool:
        """Drops what was used longest ago. A twentieth stays free for other processes' writes."""
        limit, size = get_limits().cache_bytes, _on_disk(size)
        if size > self._room:
            if (allowed := limit - limit // 20 - size) < 0:
                return False
            files = self._files()
            used = sum(length for _, length, _ in files)
            while used > allowed:
                _, length, path = files.pop()
                path.unlink(missing_ok=True)
                used -= length
            if shutil.disk_usage(self.folder).free < size + _SPARED_DISK_BYTES:
                raise OSError(0, "its disk is nearly full")
            self._room = size + limit // 200
        self._room -= size
        return True

    def _files(self) -> list[tuple[int, int, Path]]:
        """The time of use and the size of each, with the latest first."""
        found = []
        for path in self.folder.iterdir():
            if _OWN_NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    found.append((status.st_mtime_ns, _on_disk(status.st_size), path))
        return sorted(found, reverse=True)


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES


def _contents_of(file: Any) -> Bytes:
    status = os.fstat(file.fileno())
    if os.name == "posix" and (status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o022):
        raise PermissionError("another user could have written it")
    if status.st_size >= _LEAST_MAPPED_BYTES:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    contents = aligned_bytes(status.st_size)
    return contents[: file.readinto(contents.data)]


def aligned_bytes(count: int) -> Bytes:
    memory = np.empty(count + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:count]


def _checksum(key: str, chunks: Sequence[Any]) -> bytes:
    digest = blake3(key.encode())
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest(ALIGNMENT)


def key_of(*parts: Any) -> str:
    """The parts count by their `repr`. Another build of the engine gives other keys."""
    return blake3(ascii((_build(), parts)).encode()).hexdigest()


@cache
def _build() -> str:
    """The sources, and not the version number, which an edit does not change."""
    digest = blake3(f"{sys.version} {sys.platform} {np.__version__}".encode())
    for path in sorted(Path(__file__).parent.rglob("*")):
        if path.suffix in (".py", ".script"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


_current: DiskCache | None = None


def disk_cache() -> DiskCache | None:
    return _current


def set_cache_dir(folder: str | os.PathLike[str] | None) -> Path | None:
    """Say where the process keeps compiled plans, if anywhere. Returns the former folder."""
    global _current
    previous = _current.folder if _current else None
    _current = DiskCache(Path(os.path.abspath(os.path.expanduser(folder)))) if folder else None
    return previous


set_cache_dir(os.environ.get("JITSERVE_CACHE_DIR"))
