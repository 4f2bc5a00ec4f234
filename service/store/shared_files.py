"""The files of several fronts: each has its own copies of those in a bucket."""

import asyncio
import secrets
from contextlib import suppress
from pathlib import Path

from ..errors import DamagedFileError
from .buckets import Bucket
from .failures import storage_errors
from .files import FileStore, check_file
from .modules import VersionRecord


class SharedFiles(FileStore):
    """In the bucket no two versions share a file, so deleting one needs nobody's consent."""

    def __init__(self, directory: Path, bucket: Bucket) -> None:
        super().__init__(directory, "copies")
        self._bucket = bucket

    async def check(self, record: VersionRecord) -> None:
        for digest in record.digests:
            if digest not in self._just_written:
                await asyncio.to_thread(self._check_or_fetch, record, digest)

    async def share(self, record: VersionRecord) -> None:
        for digest in record.digests:
            await asyncio.to_thread(self._bucket.put, key_of(record, digest), self.path(digest))

    async def unshare(self, record: VersionRecord) -> None:
        for digest in record.digests:
            await asyncio.to_thread(self._bucket.delete, key_of(record, digest))

    def _check_or_fetch(self, record: VersionRecord, digest: str) -> None:
        with suppress(DamagedFileError):
            return check_file(self.path(digest), digest)
        partial = self._incoming / f"{secrets.token_hex(16)}.partial"
        with storage_errors("keep a copy of a shared file"):
            try:
                self._bucket.get(key_of(record, digest), partial)
                check_file(partial, digest)
                partial.replace(self.path(digest))
            finally:
                partial.unlink(missing_ok=True)

    def _dispose_of(self, stray: Path) -> None:
        stray.unlink()


def key_of(record: VersionRecord, digest: str) -> str:
    return f"{record.key}-{digest}"
