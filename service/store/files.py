"""Files stored under the hash of their content, so that no caller's name becomes a path."""

import asyncio
import hashlib
import os
import secrets
import shutil
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from pathlib import Path

from .failures import storage_errors

Content = bytes | Path | AsyncIterable[bytes]

_BLOCK_BYTES = 1 << 20


class FileStore:
    """Counts who holds each file, and deletes a file when its last holder lets go."""

    def __init__(self, directory: Path) -> None:
        self._stored = directory / "files"
        self._incoming = directory / "incoming"
        self._holders: Counter[str] = Counter()
        shutil.rmtree(self._incoming, ignore_errors=True)
        for folder in (self._stored, self._incoming):
            folder.mkdir(exist_ok=True)

    def path(self, digest: str) -> Path:
        return self._stored / digest

    async def add(self, content: Content) -> str:
        """Store a file durably. The caller holds it, under the digest that is returned."""
        if isinstance(content, Path) and content.parent == self._stored:
            self.hold([content.name])
            return content.name
        partial = self._incoming / secrets.token_hex(16)
        with storage_errors("store the file"):
            try:
                digest = await _write(partial, content)
                partial.replace(self.path(digest))
            finally:
                partial.unlink(missing_ok=True)
            self.hold([digest])
            await asyncio.to_thread(_sync_directory, self._stored)
        return digest

    def hold(self, digests: Iterable[str]) -> None:
        self._holders.update(digests)

    def release(self, digests: Iterable[str]) -> None:
        for digest in digests:
            self._holders[digest] -= 1
            if not self._holders[digest]:
                del self._holders[digest]
                self.path(digest).unlink(missing_ok=True)

    def remove_strays(self) -> None:
        """Delete what a crash left between storing a file and recording it."""
        for path in self._stored.iterdir():
            if path.name not in self._holders:
                path.unlink()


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


def _sync_directory(directory: Path) -> None:
    """A rename survives a power cut only once its directory is synced."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
