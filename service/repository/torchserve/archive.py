"""Reads a model archive in each form that the archiver writes: a zip, a tgz or a folder.

Members are only ever looked up by name and read. Nothing is unpacked to a path, or run.
"""

import asyncio
import json
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from ....engine.errors import ArchiveError
from ....engine.limits import check_limit

MANIFEST = "MAR-INF/MANIFEST.json"

_MAX_TEXT_BYTES = 16 << 20
_BLOCK_BYTES = 1 << 20
# zipfile raises a RuntimeError for encryption, and for a compression that it lacks.
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, RuntimeError, ValueError),
)


class Manifest(BaseModel):
    """The manifest's `model` object."""

    model_config = ConfigDict(
        alias_generator=to_camel, coerce_numbers_to_str=True, protected_namespaces=()
    )

    model_name: str
    model_version: str = "1.0"
    handler: str = ""
    serialized_file: str = ""
    model_file: str = ""
    config_file: str = ""


class _Member(NamedTuple):
    size: int
    open: Callable[[], Any]


class ModelArchive:
    """Close it when done."""

    def __init__(self, path: Path) -> None:
        with _reading(), ExitStack() as opened:
            members = dict(_members_of(path, opened))
            manifests = [name for name in members if f"/{name}".endswith(f"/{MANIFEST}")]
            if not manifests:
                raise ArchiveError(f"it is not a model archive: it has no {MANIFEST}")
            root = min(manifests, key=len).removesuffix(MANIFEST)  # A tgz has a folder at the top.
            self._members = {name.removeprefix(root): each for name, each in members.items()}
            self.manifest = _parse_manifest(self.read(MANIFEST))
            self.close = opened.pop_all().close

    @property
    def names(self) -> list[str]:
        return list(self._members)

    def size_of(self, name: str) -> int:
        return self._member(name).size

    def read(self, name: str) -> bytes:
        """A small file."""
        if self._member(name).size > _MAX_TEXT_BYTES:
            raise ArchiveError(f"{name} is larger than {_MAX_TEXT_BYTES} bytes")
        with _reading(), self._open(name) as file:
            return file.read(_MAX_TEXT_BYTES)

    async def stream(self, name: str) -> AsyncIterator[bytes]:
        check_limit("unpacked_bytes", self._member(name).size)
        with _reading(), self._open(name) as file:
            while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
                yield block

    def _member(self, name: str) -> _Member:
        if name not in self._members:
            raise ArchiveError(f"the model archive has no file {name!r}")
        return self._members[name]

    def _open(self, name: str) -> IO[bytes]:
        file: IO[bytes] = self._member(name).open()
        return file


def is_model_archive(path: Path) -> bool:
    """By its content, since an upload has no name."""
    if path.is_dir():
        # The listing raises for a folder that may not be read; `is_file` is silent from 3.14.
        return any(path.iterdir()) and (path / MANIFEST).is_file()
    try:
        with _reading(), ExitStack() as opened:
            return any(name.endswith(MANIFEST) for name, _ in _members_of(path, opened))
    except ArchiveError:
        return False


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ArchiveError(f"the model archive cannot be read: {error}") from error


def _members_of(path: Path, opened: ExitStack) -> Iterator[tuple[str, _Member]]:
    if path.is_dir():
        for file in filter(Path.is_file, [*path.iterdir(), path / MANIFEST]):
            name = file.relative_to(path).as_posix()
            yield name, _Member(file.stat().st_size, partial(file.open, "rb"))
    elif tarfile.is_tarfile(path):  # First, since zipfile would find the model's own zip in a tar.
        yield from _tar_members(opened.enter_context(tarfile.open(path)))  # noqa: SIM115
    else:
        archive = opened.enter_context(zipfile.ZipFile(path))
        check_limit("zip_entries", len(archive.infolist()))
        for entry in archive.infolist():
            yield entry.filename, _Member(entry.file_size, partial(archive.open, entry))


def _tar_members(archive: tarfile.TarFile) -> Iterator[tuple[str, _Member]]:
    for count, entry in enumerate(archive, start=1):
        check_limit("zip_entries", count)
        check_limit("unpacked_bytes", entry.offset_data + entry.size)
        if entry.isfile():
            yield entry.name, _Member(entry.size, partial(archive.extractfile, entry))


def _parse_manifest(data: bytes) -> Manifest:
    try:
        return Manifest.model_validate(json.loads(data)["model"])
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(["model", *map(str, problem["loc"])])
        raise ArchiveError(f"{MANIFEST}: {field}: {problem['msg']}") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ArchiveError(f"{MANIFEST} is not a JSON object with a model: {error}") from error
