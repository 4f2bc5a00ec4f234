"""Brings the modules in line with the config file. All of it is tried before anything changes."""

import asyncio
import logging
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from json import dumps
from pathlib import Path
from typing import Any

from ...engine import Method
from ...engine.errors import JitError
from .. import Registration, Service
from ..errors import InvalidRequestError, StorageError
from ..logs import log
from ..pipelines import Processor
from ..pipelines.loading import load_processors
from ..runners.protocol import Arguments
from ..sources import kind_of, open_module
from ..store.modules import Reading
from ..versions import Version
from .config_file import ConfigError, ConfigFile
from .fetching import fetch
from .paths import load_or_repair, plan_of
from .plans import Plan
from .readings import digest_of_json, fingerprint_of, last_reading

ReadArguments = Callable[[Method, Sequence[str]], Arguments]
# Takes a module's processors, by method, and the version that comes with them, if one does.
Attach = Callable[[str, dict[str, Processor], Version | None], None]

_SOURCE = "/config"  # Its readings' label, which no file's name can be.


@dataclass
class _Change:
    plan: Plan
    version: Version
    fingerprint: str
    terms: str


class DeclaredModules:
    def __init__(self, service: Service, read_arguments: ReadArguments, attach: Attach) -> None:
        self._service = service
        self._read_arguments = read_arguments
        self._attach = attach
        self._attached: set[str] = set()
        self._processors: dict[tuple[str, bytes], Processor] = {}  # by source and its content

    async def apply(self, config: ConfigFile) -> None:
        served = self._service.modules
        declared = {name for name, entry in served.items() if last_reading(entry, _SOURCE)}
        if config.is_empty and declared:
            raise ConfigError(
                f"{config.path} is empty, as it is while it is being written; "
                f"to withdraw {', '.join(sorted(declared))}, leave the line [modules] in it"
            )
        processors = await asyncio.to_thread(self._load_processors, config)
        async with AsyncExitStack() as opened:
            changes = {
                name: await self._stage(config, name, set(processors[name]), opened)
                for name in config.modules
            }
            for name, change in changes.items():
                self._set_processors(name, processors[name], change.version if change else None)
                with config.about("modules", name):
                    is_replaced = change and config.modules[name].default
                    if name not in served and self._service.stored_entry(name) and not is_replaced:
                        await self._service.set_withdrawn(name, False)
                    if change:
                        await self._commit(name, change)
        for name in declared - config.modules.keys():  # The file may have been cut short.
            await self._service.set_withdrawn(name, True)
        for name in self._attached - config.modules.keys():
            self._set_processors(name, {}, None)

    async def _stage(
        self, config: ConfigFile, name: str, processed: set[str], opened: AsyncExitStack
    ) -> _Change | None:
        service, declared = self._service, config.modules[name]
        terms = digest_of_json(declared.model_dump(exclude={"processor"}, exclude_defaults=True))
        last = last_reading(entry := service.stored_entry(name), _SOURCE)
        stored = None  # the default version, if the module's table is unchanged
        if entry and last and last.terms == terms:
            stored = opened.enter_context(entry.default.held())
        with config.about("modules", name, "path"):
            source = await self._obtain(config, name, stored, opened)
            fingerprint = await asyncio.to_thread(fingerprint_of, source) if source else ""
        if source and declared.sha256 and fingerprint != declared.sha256.lower():
            with config.about("modules", name, "sha256"):
                raise InvalidRequestError(f"the source's SHA-256 is {fingerprint}")
        if stored and last and (source is None or fingerprint == last.fingerprint):
            with config.about("modules", name, "path"):
                await (load_or_repair(service, stored, source) if source else stored.load())
            version, change = stored, None
        else:
            assert source
            plan = await self._plan(config, name, source, opened)
            with config.about("modules", name):
                version = await plan.stage(service, opened)
            change = _Change(plan, version, fingerprint, terms)
        for method in processed:
            with config.about("modules", name, "processor"):
                version.target(method)
        return change

    async def _obtain(
        self, config: ConfigFile, name: str, stored: Version | None, opened: AsyncExitStack
    ) -> Path | None:
        """None if what was stored from the same URL will do."""
        source, settings = config.source_of(name), self._service.settings
        if isinstance(source, Path):
            return source
        if stored and config.modules[name].sha256:
            with suppress(StorageError):
                await stored.load()
                return None
        scratch = tempfile.TemporaryDirectory(dir=settings.data_dir / "incoming")
        folder = Path(opened.enter_context(scratch))
        try:
            return await asyncio.to_thread(fetch, source, folder, settings.max_upload_bytes)
        except JitError as error:
            if not stored:
                raise
            log("source not fetched again", logging.WARNING, module=name, reason=str(error))
            return None

    async def _plan(
        self, config: ConfigFile, name: str, source: Path, opened: AsyncExitStack
    ) -> Plan:
        declared = config.modules[name]
        with config.about("modules", name, "path"):
            plan = await plan_of(
                self._service, source, declared.options, opened, name, bool(declared.processor)
            )
        for index, planned in enumerate(plan.registrations):
            planned = replace(planned, keeps_default=not declared.default, verifies=declared.verify)
            if declared.warm_up:
                path = await opened.enter_async_context(self._service.stored(planned.content))
                planned = await asyncio.to_thread(self._with_warm_up, config, planned, path)
            plan.registrations[index] = planned
        return plan

    def _with_warm_up(self, config: ConfigFile, planned: Registration, path: Path) -> Registration:
        declared, calls = config.modules[planned.name].warm_up, dict(planned.warm_up)
        with config.about("modules", planned.name, "path"):
            module = open_module(path, planned.kind or kind_of(path))
        for method, inputs in declared.items():
            with config.about("modules", planned.name, "warm_up"):
                words = [_as_word(config, each) for each in inputs]
                calls[method] = self._read_arguments(module.get_method(method), words)
        metadata = {**planned.metadata, "warm_up": digest_of_json(declared)}
        return replace(planned, content=path, warm_up=calls, metadata=metadata)

    async def _commit(self, name: str, change: _Change) -> None:
        key = (await change.plan.commit(self._service)).record.key
        reading = Reading(fingerprint=change.fingerprint, terms=change.terms, version_key=key)
        await self._service.note_reading(name, _SOURCE, reading)

    def _load_processors(self, config: ConfigFile) -> dict[str, dict[str, Processor]]:
        """One whose file has not changed is kept, with its state."""
        found: dict[str, dict[str, Processor]] = {name: {} for name in config.modules}
        loaded = {}
        for name, declared in config.modules.items():
            for method, source in declared.processor.items():
                with config.about("modules", name, "processor"):
                    stem, suffix, _ = source.rpartition(".py")
                    is_file = suffix and source[len(stem) :].partition(":")[0] == suffix
                    content = config.locate(stem + suffix).read_bytes() if is_file else b""
                    option = f"{name}/{method}={config.locate(source) if is_file else source}"
                    kept = self._processors.get((option, content))
                    processor = kept or load_processors([option]).popitem()[1]
                found[name][method] = loaded[option, content] = processor
        self._processors = loaded
        return found

    def _set_processors(
        self, name: str, processors: dict[str, Processor], version: Version | None
    ) -> None:
        if processors or name in self._attached:
            self._attach(name, processors, version)
            self._attached.add(name)


def _as_word(config: ConfigFile, value: Any) -> str:
    """As `jitserve run` takes an input."""
    if value == "-":
        raise InvalidRequestError("a server reads no standard input")
    if not isinstance(value, str):
        return dumps(value, default=str)
    name, equals, word = value.rpartition("=")
    is_file = word.endswith((".json", ".npy", ".npz"))
    return f"{name}{equals}{config.locate(word)}" if is_file else value
