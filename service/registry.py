"""The changes that can be made to a module: new versions, rollouts and deletions."""

import asyncio
import logging
import math
import re
import secrets
import time
import unicodedata
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from .catalog import Catalog
from .errors import ConflictError, InvalidRequestError
from .logs import log
from .options import ModuleOptions
from .runners.protocol import Arguments
from .settings import Settings
from .sources import SourceKind, checksum_warnings, kind_of
from .store.codec import pack
from .store.files import Content, FileStore
from .store.modules import ModuleRecord, Reading, VersionRecord
from .versions import Version

_NAME = re.compile(r"\w[\w.+@-]{0,127}")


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
    only_if_new: bool = False  # adds nothing if the latest version, or that of `number`, is equal
    keeps_default: bool = False  # if the module has one
    is_eval: bool = False  # whether to call `eval()` on it
    verifies: bool = False  # refuses it if it fails a recent call that the module answered


class Rollout(BaseModel, extra="forbid"):
    """Who gets a module's unpinned calls. What is left out stays, unless the rest ends it."""

    version: int | None = Field(default=None, description="The default, which gets all calls.")
    traffic: dict[int, Annotated[float, Field(ge=0, le=1)]] | None = Field(
        default=None, description="Shares by version, which add up to 1; null ends the split."
    )
    shadow: int | None = Field(
        default=None, description="The version that gets copies of calls; null ends that."
    )


class Registry:
    def __init__(self, catalog: Catalog, files: FileStore, settings: Settings) -> None:
        self._catalog = catalog
        self._files = files
        self._settings = settings

    @asynccontextmanager
    async def stored(self, content: Content) -> AsyncIterator[Path]:
        """The content as a file in the data directory, which `register` takes without a copy."""
        digest = await self._files.add(content)
        try:
            yield self._files.path(digest)
        finally:
            self._files.release([digest])

    @asynccontextmanager
    async def staged(self, registration: Registration) -> AsyncIterator["Staged"]:
        check_name(registration.name)
        try:
            with ExitStack() as held:
                draft = await self._store_files(registration, held)
                yield Staged(self._catalog, self._files, self._settings, registration, draft, held)
        finally:
            await self._catalog.unload_unused()

    async def roll_out(self, name: str, rollout: Rollout) -> None:
        default, traffic, shadow = rollout.version, rollout.traffic, rollout.shadow
        if traffic and not math.isclose(sum(traffic.values()), 1, abs_tol=1e-6):
            raise InvalidRequestError(
                f"the shares of traffic add up to {sum(traffic.values()):g}, not 1"
            )

        async def edit(module: ModuleRecord) -> ModuleRecord:
            for number in (default, shadow, *(traffic or ())):
                self._catalog.find(name, number)
            if default is not None:
                module = _with_default(module, default)
            if "traffic" in rollout.model_fields_set:
                shares = {number: share for number, share in (traffic or {}).items() if share}
                module = module.but(traffic={} if [*shares] == [module.default] else shares)
            if "shadow" in rollout.model_fields_set:
                module = module.but(shadow=shadow)
            if module.shadow in (module.traffic or [module.default]):
                if shadow is not None:
                    raise ConflictError(f"version {shadow} answers calls, so it cannot shadow them")
                module = module.but(shadow=None)
            return module

        await self._catalog.change(name, edit, is_vital=True)
        log("rollout changed", module=name, **rollout.model_dump(exclude_unset=True))

    async def note_reading(self, name: str, source: str, reading: Reading) -> None:
        async def edit(module: ModuleRecord) -> ModuleRecord:
            self._catalog.entry(name)
            if (module.readings or {}).get(source) == reading:
                return module
            return module.but(readings={**(module.readings or {}), source: reading})

        await self._catalog.change(name, edit, is_vital=True)

    async def set_withdrawn(self, name: str, is_withdrawn: bool) -> None:
        async def edit(module: ModuleRecord) -> ModuleRecord:
            if module.default is None or module.is_withdrawn == is_withdrawn:
                return module  # Another front came first.
            return module.but(is_withdrawn=is_withdrawn)

        await self._catalog.change(name, edit, is_vital=True)
        log("module withdrawn" if is_withdrawn else "module restored", module=name)

    async def delete(self, name: str) -> None:
        async def edit(module: ModuleRecord) -> ModuleRecord:
            if not module.is_withdrawn:
                self._catalog.entry(name)
            return ModuleRecord()

        await self._catalog.change(name, edit, is_vital=True)
        log("module deleted", module=name)

    async def delete_version(self, name: str, number: int) -> None:
        async def edit(module: ModuleRecord) -> ModuleRecord:
            self._catalog.find(name, number)
            if number == module.default:
                raise ConflictError(f"the default version of {name} cannot be deleted")
            if number in module.traffic:
                raise ConflictError(f"version {number} of {name} still has a share of the traffic")
            versions = [each for each in module.versions if each.number != number]
            shadow = None if module.shadow == number else module.shadow
            return module.but(versions=versions, shadow=shadow)

        await self._catalog.change(name, edit, is_vital=True)
        log("version deleted", module=name, version=number)

    async def _store_files(self, registration: Registration, held: ExitStack) -> VersionRecord:
        """The version's record, but for its identity."""

        async def store(content: Content) -> str:
            digest = await self._files.add(content)
            held.callback(self._files.release, [digest])
            return digest

        digest, warm_up = await store(registration.content), dict(registration.warm_up)
        path = self._files.path(digest)
        return VersionRecord(
            key="",
            module=registration.name,
            number=0,
            created=0,
            kind=registration.kind or kind_of(path),
            digest=digest,
            options=registration.options,
            metadata=dict(registration.metadata),
            side_files={name: await store(each) for name, each in registration.side_files.items()},
            is_eval=registration.is_eval,
            warm_up=await store(pack(warm_up)) if warm_up else None,
            warnings=await asyncio.to_thread(checksum_warnings, path),
        )


class Staged:
    """A registration whose files are stored. Nothing that is served changes until `commit`."""

    def __init__(
        self,
        catalog: Catalog,
        files: FileStore,
        settings: Settings,
        registration: Registration,
        draft: VersionRecord,
        held: ExitStack,
    ) -> None:
        self._catalog = catalog
        self._files = files
        self._settings = settings
        self._registration = registration
        self._record = draft  # It gets an identity once its number is known.
        self._held = held
        self._verified: Version | None = None

    async def load(self) -> Version:
        """Raises what `commit` would, if the version is at fault."""
        entry = self._catalog.stored_entry(self._record.module)
        return await self._load_for(entry.record if entry else ModuleRecord())

    async def commit(self) -> tuple[Version, bool]:
        """Load, warm and switch to the version. Also says whether the module is new."""
        attempts: list[tuple[Version, ModuleRecord]] = []

        async def add(module: ModuleRecord) -> ModuleRecord:
            if attempts and attempts[-1][0].record not in module.versions:
                await self._files.unshare(attempts[-1][0].record)  # Another front came first.
            version = await self._load_for(module)
            attempts.append((version, module))
            if version.record not in module.versions:
                await self._files.share(version.record)
                module = self._with_version(module, version.record)
            if module.is_withdrawn:  # What was withdrawn gets no calls, and is no longer declared.
                revived = module.but(is_withdrawn=False, shadow=None, readings={})
                module = _with_default(revived, version.record.number)
            return module

        await self._catalog.change(self._record.module, add)
        version, before = attempts[-1]
        if version.record not in before.versions:
            fields = {"module": version.record.module, "version": version.record.number}
            log("module registered", logging.INFO, None, **fields)
            for warning in version.warnings:
                log("module warning", logging.WARNING, None, reason=warning, **fields)
        return version, not before.serving

    async def _load_for(self, module: ModuleRecord) -> Version:
        version = self._catalog.version_of(self._record_for(module))
        self._held.enter_context(version.held())
        await version.load(self._catalog.samples_of(version.record.module))
        if self._registration.verifies and version is not self._verified:
            version.verified_calls, self._verified = await self._catalog.verify(version), version
        return version

    def _record_for(self, module: ModuleRecord) -> VersionRecord:
        """A new one, or a stored one that will do."""
        records = {each.number: each for each in module.versions}
        latest, chosen = max(records, default=0), self._registration.number
        stored = records.get(latest if chosen is None else chosen)
        if self._registration.only_if_new and stored and stored.has_content_of(self._record):
            return stored
        number = latest + 1 if chosen is None else chosen
        if self._registration.keeps_default and chosen in module.serving:
            number = latest + 1  # To replace that version would be to take its calls.
        if not self._record.key or self._record.number != number:
            identity = {"key": secrets.token_hex(16), "number": number, "created": time.time()}
            self._record = self._record.model_copy(update=identity)
        return self._record

    def _with_version(self, module: ModuleRecord, record: VersionRecord) -> ModuleRecord:
        """It takes the place of its namesake, or else of the oldest unused ones past the limit."""
        if module.default is None or not self._registration.keeps_default:
            module = _with_default(module, record.number)
        others = {each.number: each for each in module.versions if each.number != record.number}
        spare = [number for number in sorted(others) if number not in module.serving]
        if len(others) == len(module.versions):
            for number in spare[: max(len(others) + 1 - self._settings.max_versions, 0)]:
                if not self._catalog.version_of(others[number]).usage.users:
                    del others[number]
        return module.but(versions=[*others.values(), record])


def _with_default(module: ModuleRecord, number: int) -> ModuleRecord:
    """It gets all the traffic."""
    shadow = None if module.shadow == number else module.shadow
    return module.but(default=number, traffic={}, shadow=shadow)


def check_name(name: str) -> None:
    # Hindi, Thai and others write vowels as marks, which `\w` does not match.
    marks_as_dots = "".join("." if unicodedata.category(c)[0] == "M" else c for c in name)
    if not _NAME.fullmatch(marks_as_dots):
        raise InvalidRequestError(
            f"{name!r} cannot name a module: use up to 128 letters, digits and '_.+@-', "
            "beginning with a letter, a digit or '_'"
        )
