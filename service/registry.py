"""Which modules exist, which versions each has, and which of those answers by default."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ..engine.errors import JitError, NotFoundError
from .errors import ConflictError, InvalidRequestError
from .logs import log
from .options import ModuleOptions
from .runners.protocol import Arguments, Runner
from .sources import SourceKind, kind_of
from .store import Store
from .store.files import Content
from .store.versions import VersionRecord
from .versions import Version

_NAME = re.compile(r"\w[\w.+@-]{0,127}")
_PINNED_IDLE_SECONDS = 300.0


@dataclass(frozen=True)
class Registration:
    """A version to be added to a module."""

    name: str
    content: Content
    kind: SourceKind | None = None  # told from the content if not given
    options: ModuleOptions = field(default_factory=ModuleOptions)
    metadata: Mapping[str, Any] = field(default_factory=dict)  # small, and fit for JSON
    side_files: Mapping[str, Content] = field(default_factory=dict)
    number: int | None = None  # replaces the version of that number; by default, the next
    warm_up: Mapping[str, Arguments] = field(default_factory=dict)  # beside recent real calls
    only_if_new: bool = False  # so that serving the same path at every start adds no versions
    keeps_default: bool = False  # if the module has one


@dataclass
class ModuleEntry:
    default: Version
    versions: dict[int, Version]


class Registry:
    def __init__(self, store: Store, runner: Runner, max_versions: int) -> None:
        self.modules: dict[str, ModuleEntry] = {}
        self._table, self._files = store.versions, store.files
        self._runner = runner
        self._max_versions = max_versions
        self._retired: set[Version] = set()  # gone from the table, and finishing their calls
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        for record, is_default in self._table.all():
            version = self._create_version(record)
            entry = self.modules.setdefault(record.module, ModuleEntry(version, {}))
            entry.versions[record.number] = version
            if is_default:
                entry.default = version
        self._files.remove_strays()

    def entry(self, name: str) -> ModuleEntry:
        if name not in self.modules:
            raise NotFoundError(f"no module is named {name!r}")
        return self.modules[name]

    def find(self, name: str, number: int | None = None) -> Version:
        entry = self.entry(name)
        if number is None:
            return entry.default
        if number not in entry.versions:
            numbers = ", ".join(map(str, sorted(entry.versions)))
            raise NotFoundError(f"{name} has no version {number}; it has {numbers}")
        version = entry.versions[number]
        if version is not entry.default:
            version.keep_until = time.monotonic() + _PINNED_IDLE_SECONDS
        return version

    def all_versions(self) -> Iterator[Version]:
        for entry in self.modules.values():
            yield from entry.versions.values()

    async def load_defaults(self) -> None:
        for name in list(self.modules):
            try:
                await self.find(name).load()
            except JitError as error:
                log("module failed to load", logging.ERROR, module=name, reason=str(error))

    @asynccontextmanager
    async def stored(self, content: Content) -> AsyncIterator[Path]:
        """The content as a file in the data directory, which `register` takes without a copy."""
        digest = await self._files.add(content)
        try:
            yield self._files.path(digest)
        finally:
            self._files.release([digest])

    async def register(self, registration: Registration) -> tuple[Version, bool]:
        """Load, warm and switch to a version. Also says whether the module is new."""
        name = registration.name
        check_name(name)
        digests: list[str] = []
        try:
            for content in (registration.content, *registration.side_files.values()):
                digests.append(await self._files.add(content))
            async with self._lock(name):
                is_new = name not in self.modules
                return await self._add(registration, digests), is_new
        finally:
            self._files.release(digests)

    async def set_default(self, name: str, number: int) -> Version:
        async with self._lock(name):
            entry, version = self.entry(name), self.find(name, number)
            await version.load(entry.default.samples)
            await self._table.set_default(version.record)
            entry.default, version.keep_until = version, 0.0
        log("default version changed", module=name, version=number)
        return version

    async def delete(self, name: str) -> None:
        async with self._lock(name):
            versions = self.entry(name).versions.values()
            await self._table.remove(version.record for version in versions)
            self._retired.update(versions)
            del self.modules[name]
        log("module deleted", module=name)

    async def delete_version(self, name: str, number: int) -> None:
        async with self._lock(name):
            entry, version = self.entry(name), self.find(name, number)
            if version is entry.default:
                raise ConflictError(f"the default version of {name} cannot be deleted")
            await self._table.remove([version.record])
            self._retired.add(entry.versions.pop(number))
        log("version deleted", module=name, version=number)

    async def unload_unused(self) -> None:
        for version in list(self.all_versions()):
            entry = self.modules.get(version.record.module)
            if entry and version is not entry.default and not version.is_needed:
                await version.unload_if_unused()
        for version in [version for version in self._retired if not version.usage.users]:
            await version.unload_if_unused()
            if version in self._retired and not version.description and not version.usage.users:
                self._retired.remove(version)
                version.is_discarded = True
                self._files.release(version.record.digests)

    def _lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def _create_version(self, record: VersionRecord) -> Version:
        self._files.hold(record.digests)
        return Version(record, self._runner, self._files)

    async def _add(self, registration: Registration, digests: list[str]) -> Version:
        entry = self.modules.get(registration.name)
        versions = entry.versions if entry else {}
        record = self._create_record(registration, digests, max(versions, default=0) + 1)
        previous = versions.get(registration.number or record.number - 1)
        if registration.only_if_new and previous and previous.record.has_content_of(record):
            await previous.load(dict(registration.warm_up))
            return previous
        version = self._create_version(record)
        with self._retired_on_failure(version):
            await version.load((entry.default.samples if entry else {}) | {**registration.warm_up})
        await _to_the_end(self._publish(version, registration.keeps_default))
        return version

    async def _publish(self, version: Version, keeps_default: bool) -> None:
        record, entry = version.record, self.modules.get(version.record.module)
        versions = entry.versions if entry else {}
        displaced = self._displaced_by(record.number, versions)
        default = version
        if entry and keeps_default and entry.default not in displaced:
            default = entry.default
        with self._retired_on_failure(version):
            await self._table.add(record, [old.record for old in displaced], default.record)
        for old in displaced:
            self._retired.add(versions.pop(old.record.number))
        self.modules[record.module] = ModuleEntry(default, versions | {record.number: version})
        log("module registered", module=record.module, version=record.number)

    @contextmanager
    def _retired_on_failure(self, version: Version) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._retired.add(version)
            raise

    def _create_record(
        self, registration: Registration, digests: list[str], next_number: int
    ) -> VersionRecord:
        digest, *side_digests = digests
        return VersionRecord(
            key=secrets.token_hex(16),
            module=registration.name,
            number=registration.number or next_number,
            created=time.time(),
            kind=registration.kind or kind_of(self._files.path(digest)),
            digest=digest,
            options=registration.options,
            metadata=dict(registration.metadata),
            side_files=dict(zip(registration.side_files, side_digests, strict=True)),
        )

    def _displaced_by(self, number: int, versions: dict[int, Version]) -> list[Version]:
        """The version of the same number, or else the oldest unused ones past the limit."""
        if number in versions:
            return [versions[number]]
        excess = max(len(versions) + 1 - self._max_versions, 0)
        oldest = [versions[number] for number in sorted(versions)[:excess]]
        return [version for version in oldest if not version.usage.users]


async def _to_the_end(work: Coroutine[Any, Any, None]) -> None:
    """A write to disk cannot be called back, so a cancel waits until memory agrees with it."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            f"{name!r} cannot name a module: use up to 128 letters, digits and '_.+@-', "
            "beginning with a letter or a digit"
        )
