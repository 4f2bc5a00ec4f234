"""Files stored under the hash of their content, so that no caller's name becomes a path."""

import asyncio
import hashlib
import logging
import os
import secrets
import shutil
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path

from ..errors import DamagedFileError
from ..logs import log
from .failures import storage_errors
from .modules import VersionRecord

Content = bytes | Path | AsyncIterable[bytes]

_BLOCK_BYTES = 1 << 20


class FileStore:
    """Counts who holds each file, and deletes a file when its last holder lets go.

    A file that is held but not recorded in the database has a mark in `incoming/`, so that after
    a crash it can be told from one that the database has lost.
    """

    def __init__(self, directory: Path, folder: str = "files") -> None:
        self._stored = directory / folder
        self._incoming = directory / "incoming"
        self._unclaimed = directory / "unclaimed"
        self._holders: Counter[str] = Counter()
        self._recorded: set[str] = set()
        self._just_written: set[str] = set()
        for each in (self._stored, self._incoming):
            each.mkdir(exist_ok=True)

    @property
    def is_empty(self) -> bool:
        return not any(self._stored.iterdir())

    def path(self, digest: str) -> Path:
        return self._stored / digest

    async def add(self, content: Content) -> str:
        """Store a file durably. The caller holds it, under the digest that is returned."""
        if isinstance(content, Path) and content.parent == self._stored:
            self.hold([content.name])
            return content.name
        with storage_errors("store the file"):
            digest = await store_in(self._stored, self._incoming, content)
            self.hold([digest])
            self._just_written.add(digest)
            if digest not in self._recorded:
                self._mark(digest)
            await asyncio.to_thread(sync_directory, self._stored)
        return digest

    async def check(self, record: VersionRecord) -> None:
        """See that a version's files are here, and hold what their names say."""
        for digest in record.digests:
            if digest not in self._just_written:
                await asyncio.to_thread(check_file, self.path(digest), digest)

    async def share(self, record: VersionRecord) -> None:
        """Let other fronts have a version's files, where there can be others."""

    async def unshare(self, record: VersionRecord) -> None:
        """Undo `share`."""

    def hold(self, digests: Iterable[str]) -> None:
        self._holders.update(digests)

    def release(self, digests: Iterable[str]) -> None:
        for digest in digests:
            self._just_written.discard(digest)
            self._holders[digest] -= 1
            if not self._holders[digest]:
                del self._holders[digest]
                self.path(digest).unlink(missing_ok=True)
                (self._incoming / digest).unlink(missing_ok=True)

    def note_recorded(self, digests: set[str]) -> None:
        """These are all that the database now refers to."""
        for digest in digests - self._recorded:
            (self._incoming / digest).unlink(missing_ok=True)
        for digest in (self._recorded - digests) & self._holders.keys():
            self._mark(digest)
        self._recorded = digests

    def account(self) -> None:
        """At start: delete what a crash left, and set aside what the database does not explain."""
        for path in self._stored.iterdir():
            if path.name not in self._holders:
                self._dispose_of(path)
        for path in self._incoming.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()  # A download has a folder.
        for digest in self._holders:
            if not self.path(digest).exists() and (self._unclaimed / digest).exists():
                (self._unclaimed / digest).replace(self.path(digest))

    def _dispose_of(self, stray: Path) -> None:
        if (self._incoming / stray.name).exists():
            stray.unlink()
            return
        with suppress(OSError):  # On a full disk it stays where it is.
            self._unclaimed.mkdir(exist_ok=True)
            stray = stray.replace(self._unclaimed / stray.name)
        advice = "restore a newer database and it is taken back; or upload it again, or delete it"
        log("file unknown to the database", logging.WARNING, path=str(stray), advice=advice)

    def _mark(self, digest: str) -> None:
        with suppress(OSError):
            (self._incoming / digest).touch()


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_file(path: Path, digest: str) -> None:
    try:
        if digest_of(path) == digest:
            return
        problem = "is damaged: its SHA-256 is not its name"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    raise DamagedFileError(
        f"the stored file {digest} {problem}; upload the module again, or restore the file"
    )


async def store_in(folder: Path, scratch: Path, content: Content) -> str:
    """Write a file whole or not at all, and return its name. Sync the folder afterwards."""
    partial = scratch / f"{secrets.token_hex(16)}.partial"
    try:
        digest = await _write(partial, content)
        partial.replace(folder / digest)
    finally:
        partial.unlink(missing_ok=True)
    return digest


async def _write(path: Path, content: Content) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:

        def append(block: bytes) -> None:
            digest.update(block)
            file.write(block)

        async for block in _blocks(content):
            await asyncio.to_thread(append, block)
        file.flush()
        await asyncio.to_thread(os.fsync, file.fileno())
    return digest.hexdigest()


async def _blocks(content: Content) -> AsyncIterator[bytes]:
    if isinstance(content, bytes):
        yield content
    elif isinstance(content, Path):
        with content.open("rb") as file:
            while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
                yield block
    else:
        async for block in content:
            yield block


def sync_directory(directory: Path) -> None:
    """A rename survives a power cut only once its directory is synced."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
