"""This server's view of the stored modules, kept in step with the store and with other fronts."""

import asyncio
import logging
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ..engine.errors import JitError, NotFoundError
from .errors import StorageError
from .logs import log
from .runners.protocol import Runner
from .statistics import ShadowReport
from .store import Store
from .store.modules import ModuleRecord, RetiredVersion, VersionRecord
from .verification import verify
from .versions import Version
from .waiting import shielded

T = TypeVar("T")
Edit = Callable[[ModuleRecord], Awaitable[ModuleRecord]]

_PINNED_IDLE_SECONDS = 300.0
_REFRESH_SECONDS = 2.0  # in case an announcement was lost
_REMINDER_SECONDS = 0.5
_PATIENCE_WITH_FRONTS_SECONDS = 60.0


@dataclass
class ModuleEntry:
    record: ModuleRecord
    default: Version
    versions: dict[int, Version]

    @property
    def shares(self) -> dict[int, float]:
        """Of the unpinned calls, by version."""
        return self.record.traffic or {self.default.record.number: 1.0}

    @property
    def answering(self) -> list[Version]:
        return [self.versions[number] for number in self.shares]

    @property
    def shadow(self) -> Version | None:
        return None if self.record.shadow is None else self.versions[self.record.shadow]

    def choose(self) -> Version:
        """The version for a call that pins none."""
        if shares := self.record.traffic:
            return self.versions[random.choices([*shares], [*shares.values()])[0]]
        return self.default


class Catalog:
    def __init__(self, store: Store, runner: Runner, on_deleted: Callable[[str], None]) -> None:
        self.modules: dict[str, ModuleEntry] = {}
        self.withdrawn: dict[str, ModuleEntry] = {}  # stored, but not served
        self._store = store
        self._runner = runner
        self._on_deleted = on_deleted
        self._records: dict[str, ModuleRecord] = {}  # also of deleted modules with retired versions
        self._versions: dict[str, Version] = {}  # by key; also those that only finish their calls
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def open(self) -> None:
        for name in await self._store.modules.revisions():
            self._put(name, await self._store.modules.find(name))
        self._note_recorded_files()
        self._store.files.account()

    def entry(self, name: str) -> ModuleEntry:
        if name not in self.modules:
            raise NotFoundError(f"no module is named {name!r}")
        return self.modules[name]

    def stored_entry(self, name: str) -> ModuleEntry | None:
        return self.modules.get(name) or self.withdrawn.get(name)

    def find(self, name: str, number: int | None = None) -> Version:
        entry = self.entry(name)
        if number is None:
            return entry.default
        if number not in entry.versions:
            numbers = ", ".join(map(str, sorted(entry.versions)))
            raise NotFoundError(f"{name} has no version {number}; it has {numbers}")
        version = entry.versions[number]
        if version is not entry.default and number not in entry.record.serving:
            version.keep_until = time.monotonic() + _PINNED_IDLE_SECONDS
        return version

    def by_key(self, key: str) -> Version | None:
        """Even a deleted version, while it can still be had."""
        if key not in self._versions:
            for record in self._records.values():
                for retired in record.retired:
                    if retired.record.key == key:
                        self.version_of(retired.record)
        return self._versions.get(key)

    def samples_of(self, name: str) -> dict[str, Any]:
        """A recent call of each method, to warm another version with."""
        versions = self.modules[name].answering if name in self.modules else []
        return {method: call for each in versions for method, call in each.samples.items()}

    async def verify(self, candidate: Version) -> int:
        """Returns how many recent calls it answered."""
        entry = self.modules.get(candidate.record.module)
        others = [each for each in entry.answering if each is not candidate] if entry else []
        return await verify(self._runner, candidate, others)

    def all_versions(self) -> Iterator[Version]:
        for entry in self.modules.values():
            yield from entry.versions.values()

    def version_of(self, record: VersionRecord) -> Version:
        """One that no module has is discarded as soon as nobody holds it."""
        if record.key not in self._versions:
            self._store.files.hold(record.digests)
            self._versions[record.key] = Version(record, self._runner, self._store.files)
        return self._versions[record.key]

    async def load_serving(self) -> None:
        for entry in list(self.modules.values()):
            for number in entry.record.serving:
                await _load_or_log(entry.versions[number], None)

    async def change(self, name: str, edit: Edit, is_vital: bool = False) -> None:
        """Store an edit of a module, and return once every front serves it.

        If another front changes the module meanwhile, `edit` is called again.
        """
        async with self._lock(name):
            while True:
                old = await self._refresh(name)
                if (new := await edit(old)) is old:
                    break
                with ExitStack() as held:
                    for version in self._hold_newly_serving(old, new, held):
                        await version.load(self.samples_of(name))
                    if await _to_the_end(self._commit(name, old, new, is_vital)):
                        break
        if self._store.is_shared:
            with suppress(StorageError, TimeoutError):  # They catch up by themselves.
                await asyncio.wait_for(self._inform_others(), _PATIENCE_WITH_FRONTS_SECONDS)

    async def refresh(self) -> None:
        """Take up what other fronts have changed."""
        stored = await self._store.modules.revisions()
        known = {name: record.revision for name, record in self._records.items()}
        for name in {name for name, _ in stored.items() ^ known.items()}:
            async with self._lock(name):
                await self._refresh(name)

    async def follow_others(self) -> None:
        fronts, asked, has_news = self._store.fronts, set[str](), asyncio.Event()

        def hear(token: str) -> None:
            asked.add(token)
            has_news.set()

        with fronts.subscribed("modules", hear):
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(has_news.wait(), _REFRESH_SECONDS)
                has_news.clear()
                answered, asked = asked, set()
                with suppress(StorageError):
                    await self.refresh()
                    for token in answered:
                        fronts.announce(token, fronts.own_id)

    async def unload_unused(self) -> None:
        for version in list(self._versions.values()):
            entry = self._entry_with(version)
            if entry and (version.record.number in entry.record.serving or version.is_needed):
                continue
            if not version.usage.users:
                await version.unload_if_unused()
            is_idle = not version.description and not version.usage.users
            if is_idle and not version.is_discarded and not self._entry_with(version):
                del self._versions[version.record.key]
                version.is_discarded = True
                self._store.files.release(version.record.digests)

    async def remove_retired(self, before: float) -> None:
        """Delete the shared files of deleted versions that no future is waiting for."""
        for name, record in list(self._records.items()):
            for retired in record.retired:
                key = retired.record.key
                if retired.since < before and not await self._store.futures.has_unfinished(key):
                    await self._store.files.unshare(retired.record)
                    rest = [each for each in record.retired if each is not retired]
                    await self._store.modules.save(name, record.but(retired=rest))
                    break  # The next refresh reads the new revision.

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def _entry_with(self, version: Version) -> ModuleEntry | None:
        entry = self.stored_entry(version.record.module)
        return entry if entry and entry.versions.get(version.record.number) is version else None

    def _hold_newly_serving(
        self, old: ModuleRecord, new: ModuleRecord, held: ExitStack
    ) -> list[Version]:
        served = {each.key for each in old.versions if each.number in old.serving}
        records = [r for r in new.versions if r.number in new.serving and r.key not in served]
        return [held.enter_context(self.version_of(record).held()) for record in records]

    async def _refresh(self, name: str) -> ModuleRecord:
        known = self._records.get(name, ModuleRecord())
        if not self._store.is_shared:
            return known
        stored = await self._store.modules.find(name)
        if stored.revision != known.revision:
            with ExitStack() as held:
                for version in self._hold_newly_serving(known, stored, held):
                    await _load_or_log(version, self.samples_of(name))
                self._put(name, stored)
            self._note_recorded_files()
        return stored

    async def _commit(
        self, name: str, old: ModuleRecord, new: ModuleRecord, is_vital: bool
    ) -> bool:
        if self._store.is_shared:
            kept, now = {each.key for each in new.versions}, time.time()
            gone = [RetiredVersion(record=r, since=now) for r in old.versions if r.key not in kept]
            new = new.but(retired=old.retired + gone)
        saved = await self._store.modules.save(name, new.but(revision=old.revision), is_vital)
        if saved:
            self._put(name, saved)
            self._note_recorded_files()
        return saved is not None

    def _put(self, name: str, record: ModuleRecord) -> None:
        self._records[name] = record
        if record.revision is None:
            del self._records[name]
        before = self.modules.get(name)
        self.withdrawn.pop(name, None)
        if record.default is not None:
            versions = {each.number: self.version_of(each) for each in record.versions}
            if record.shadow is not None and not (before and before.record.shadow == record.shadow):
                versions[record.shadow].shadow_report = ShadowReport()
            entries = self.withdrawn if record.is_withdrawn else self.modules
            entries[name] = ModuleEntry(record, versions[record.default], versions)
            for number in record.serving:
                versions[number].keep_until = 0.0
        if before and not record.serving:
            del self.modules[name]
            self._on_deleted(name)

    def _note_recorded_files(self) -> None:
        versions = [each for record in self._records.values() for each in record.versions]
        self._store.files.note_recorded({digest for each in versions for digest in each.digests})

    async def _inform_others(self) -> None:
        fronts, token = self._store.fronts, secrets.token_hex(8)
        informed, has_news = set[str](), asyncio.Event()

        def hear(front: str) -> None:
            informed.add(front)
            has_news.set()

        with fronts.subscribed(token, hear):
            while await fronts.look() - informed:
                if not has_news.is_set():
                    fronts.announce("modules", token)
                has_news.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(has_news.wait(), _REMINDER_SECONDS)


async def _load_or_log(version: Version, warm_up: dict[str, Any] | None) -> None:
    """A call for it tries again, and gets the reason."""
    try:
        await version.load(warm_up)
    except JitError as error:
        fields = {"module": version.record.module, "version": version.record.number}
        log("module failed to load", logging.ERROR, None, reason=str(error), **fields)


async def _to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """A write to disk cannot be called back, so a cancel waits until memory agrees with it."""
    task = asyncio.create_task(work)
    try:
        return await shielded(task)
    except asyncio.CancelledError:
        await task
        raise
