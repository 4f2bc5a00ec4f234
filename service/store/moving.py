"""Copies a data directory into the store that several fronts share."""

import asyncio
import tempfile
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
from .modules import ModuleRecord, ModuleTable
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
        new = {
            name: module
            for name, module in modules.items()
            if copied.isdisjoint(each.key for each in module.versions)
        }
        module_count = await _copy_modules(new, ModuleTable(shared), directory / "files", bucket)
        await _note_copied(shared, [v.key for each in modules.values() for v in each.versions])
        return module_count, await _copy_futures(own, shared, copied)


async def _note_copied(shared: Database, ids: list[str]) -> None:
    """So that a repeat brings nothing back that has been deleted, or has expired, since."""
    insert = "INSERT INTO copied SELECT unnest(CAST(? AS text[])) ON CONFLICT DO NOTHING"
    await shared.write(insert, ids)


async def _copy_modules(
    modules: dict[str, ModuleRecord], shared: ModuleTable, files: Path, bucket: Bucket
) -> int:
    for name in modules.keys() & (await shared.revisions()).keys():
        module, present = modules.pop(name), await shared.find(name)
        if not {each.key for each in module.versions} & {each.key for each in present.versions}:
            raise ConflictError(f"the shared store has another module named {name!r}")
    for name, module in modules.items():
        for version in module.versions:
            for digest in version.digests:
                check_file(files / digest, digest)
                await asyncio.to_thread(bucket.put, key_of(version, digest), files / digest)
        if not await shared.save(name, module.but(revision=None)):
            raise ConflictError(f"the shared store has another module named {name!r}")
    return len(modules)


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
