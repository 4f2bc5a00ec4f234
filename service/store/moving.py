"""Copies a data directory into the store that several fronts share."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from ..errors import ConflictError
from ..settings import Settings
from . import lock_directory, open_postgres
from .backups import copy_database
from .buckets import Bucket, bucket_at
from .database import Database
from .failures import storage_errors
from .files import check_file
from .futures import FutureRecord, FutureTable, Payload
from .modules import ModuleRecord, ModuleTable, RetiredVersion
from .shared_files import key_of
from .sqlite import DATABASE_FILE, Sqlite


async def copy_to_shared(settings: Settings) -> tuple[int, int]:
    """Leaves the directory as it is, and may be repeated. Counts the modules and futures added."""
    assert settings.files_url
    directory, bucket = settings.data_dir, bucket_at(settings.files_url)
    async with AsyncExitStack() as opened:
        with storage_errors(f"read {directory}"):
            scratch = Path(opened.enter_context(tempfile.TemporaryDirectory()))
            if directory.is_dir():
                opened.callback(lock_directory(directory).release)
            copy_database(directory, scratch / DATABASE_FILE)
            own = Sqlite(scratch)
        opened.push_async_callback(own.close)
        bucket.check()
        shared = await open_postgres(settings)
        opened.push_async_callback(shared.close)
        copied = {each for (each,) in await shared.read("SELECT id FROM copied")}
        table = ModuleTable(own)
        modules = {name: await table.find(name) for name in await table.revisions()}
        new = {name: module for name, module in modules.items() if not _keys_of(module) <= copied}
        target = ModuleTable(shared)
        successors = {
            name: successor
            for name, module in new.items()
            if (successor := _in_place_of(await target.find(name), name, module, copied))
        }
        await _copy_modules(successors, target, directory / "files", bucket)
        await _note_copied(shared, [v.key for each in modules.values() for v in each.versions])
        return len(successors), await _copy_futures(own, shared, copied)


async def _note_copied(shared: Database, ids: list[str]) -> None:
    """So that a repeat brings nothing back that has been deleted, or has expired, since."""
    insert = "INSERT INTO copied SELECT unnest(CAST(? AS text[])) ON CONFLICT DO NOTHING"
    await shared.write(insert, ids)


def _keys_of(module: ModuleRecord) -> set[str]:
    return {each.key for each in module.versions}


def _in_place_of(
    present: ModuleRecord, name: str, module: ModuleRecord, copied: set[str]
) -> ModuleRecord | None:
    """It may replace an earlier copy of itself, but no version that the fronts have added."""
    own, shared = _keys_of(module), _keys_of(present)
    if own <= shared:
        return None  # A copy was cut short just after this module.
    if shared and own.isdisjoint(shared):
        raise ConflictError(f"the shared store has another module named {name!r}")
    if not shared <= own | copied:
        raise ConflictError(
            f"since it was copied, {name!r} has gained versions both here and in the shared store; "
            "delete it in one of them"
        )
    gone = [
        RetiredVersion(record=r, since=time.time()) for r in present.versions if r.key not in own
    ]
    retired = [each for each in present.retired if each.record.key not in own] + gone
    return module.but(revision=present.revision, retired=retired)


async def _copy_modules(
    modules: dict[str, ModuleRecord], shared: ModuleTable, files: Path, bucket: Bucket
) -> None:
    for name, module in modules.items():
        for version in module.versions:
            for digest in version.digests:
                check_file(files / digest, digest)
                await asyncio.to_thread(bucket.put, key_of(version, digest), files / digest)
        if not await shared.save(name, module):
            raise ConflictError(f"a front changed {name!r} meanwhile; try again")


async def _copy_futures(source: Database, target: Database, copied: set[str]) -> int:
    own, shared = FutureTable(source, "", 0), FutureTable(target, "", 0)

    async def copy(record: FutureRecord, payload: Payload) -> asyncio.Future[bool]:
        ownerless = replace(record, owner="", is_repeatable=bool(record.is_repeatable))
        adding = shared.add(ownerless, await own.read(payload))
        if payload.data is None:  # Only one large payload is in memory at a time.
            await adding
        return adding

    position = count = 0
    while page := await own.page(position):
        position = page[-1][0]
        new = [(record, payload) for _, record, payload in page if record.id not in copied]
        count += sum(await asyncio.gather(*[await copy(*entry) for entry in new]))
        await _note_copied(target, [record.id for record, _ in new if not record.finished])
    return count
