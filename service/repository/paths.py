"""Models on the operator's disk: what each PATH of `jitserve serve` stands for.

A source is one model file, one model archive, or one model's folder in a Triton repository.
"""

import asyncio
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path

from ...engine.errors import JitError
from .. import ModuleOptions, Registration, Service
from ..errors import DamagedFileError, DatabaseAwayError, InvalidRequestError
from ..logs import log
from ..store.modules import Reading
from ..versions import Version
from .plans import Plan
from .readings import digest_of_json, fingerprint_of, last_reading
from .torchserve.archive import ModelArchive, is_model_archive
from .torchserve.registration import Origin, Overrides, registration_of_archive
from .triton.config import OtherBackendError
from .triton.folders import ModelFiles, is_model_folder, plan_of_model

_ARCHIVE_SUFFIXES = (".mar", ".tar.gz", ".tgz")
_KSERVE_STORE = "model-store"
_SUFFIXES = (".pt", ".pt2", ".pth", ".jit", ".ts", ".torchscript", ".py", ".ir", *_ARCHIVE_SUFFIXES)


async def serve_path(
    service: Service, path: Path | str, options: ModuleOptions | None = None
) -> None:
    """Register every model at `path` that has changed since it was last read."""
    await serve_paths(service, [Path(path)], options or ModuleOptions())


async def serve_paths(service: Service, paths: Iterable[Path], options: ModuleOptions) -> None:
    """An entry of a folder that cannot be served is skipped. A PATH that cannot be is an error."""
    namesakes = Counter[str]()
    migrated = {name for name, entry in service.modules.items() if entry.record.readings is None}
    for path in paths:
        try:
            sources, errors = sources_at(path), list[Exception]()
            for source in sources:
                label = source.name + "/" * namesakes[source.name]
                namesakes[source.name] += 1
                try:
                    await _serve_if_changed(service, source, label, options, migrated)
                except (JitError, OSError) as error:
                    if source == path or isinstance(error, DatabaseAwayError):
                        raise
                    _skip(service, source, error)
                    errors.append(error)
            _check_served_any(service, sources, errors)
        except (JitError, OSError) as error:
            raise InvalidRequestError(f"cannot serve {path}: {error}") from error


async def register_sources(service: Service, sources: list[Path], options: ModuleOptions) -> None:
    """Read one module's sources again, changed or not. The last becomes its default."""
    for source in sources:
        fingerprint = await _fingerprint(source)
        await _read(service, source, source.name, fingerprint, options, source == sources[-1])


async def plan_of(
    service: Service,
    source: Path,
    options: ModuleOptions,
    opened: AsyncExitStack,
    name: str | None = None,
    has_processor: bool = False,
) -> Plan:
    """It is good until `opened` closes."""
    if _is_archive(source):
        archive = opened.enter_context(closing(await asyncio.to_thread(ModelArchive, source)))
        overrides = Overrides(name, url=source.name)
        return Plan([await registration_of_archive(service, archive, options, overrides)])
    name = name or _name_of(source)
    if source.is_dir():
        files = ModelFiles.in_folder(source)
        return await plan_of_model(service, name, files, options, opened, None, has_processor)
    return Plan([Registration(name, source, options=options, only_if_new=True)])


async def load_or_repair(service: Service, version: Version, source: Path) -> None:
    """Load a version. Its source, if stored again, replaces a damaged file."""
    name = version.record.module
    try:
        await version.load()
    except DamagedFileError:
        async with AsyncExitStack() as opened:
            plan = await plan_of(service, source, version.record.options, opened, name)
            for registration in plan.registrations:
                await opened.enter_async_context(service.staged(registration))
            await version.load()
        log("damaged file replaced", logging.WARNING, module=name, path=str(source))


async def stored_sources(service: Service) -> list[Path]:
    """What the `model_store` setting holds at this moment."""
    paths = [path for path in map(Path, service.settings.model_store) if path.exists()]
    return [source for path in paths for source in await asyncio.to_thread(sources_at, path)]


async def stored_models(service: Service) -> dict[str, list[Path]]:
    """The stored sources, by the name that they are served under."""
    models = defaultdict(list)
    for source in await stored_sources(service):
        models[await asyncio.to_thread(_name_of, source)].append(source)
    return dict(models)


async def _serve_if_changed(
    service: Service, source: Path, label: str, options: ModuleOptions, migrated: set[str]
) -> None:
    """`migrated` names the modules of format 1, which kept no readings."""
    name, fingerprint = await asyncio.to_thread(_name_of, source), await _fingerprint(source)
    last = last_reading(service.modules.get(name), label)
    if last is None and name in migrated:
        last = await _inferred_reading(service, name, source, fingerprint, options)
        if last:
            await service.note_reading(name, label, last)
    if last is None or last.fingerprint != fingerprint:
        await _read(service, source, label, fingerprint, options)
    elif service.version(name).record.key != last.version_key:
        log("path unchanged, and not the default version", module=name, path=str(source))
    elif last.terms != _terms_of(options):
        await _read(service, source, label, fingerprint, options)
    else:
        await load_or_repair(service, service.version(name), source)


async def _inferred_reading(
    service: Service, name: str, source: Path, fingerprint: str, options: ModuleOptions
) -> Reading | None:
    """Goes by the model's file. None if the source is new, or can be read again without harm."""
    entry = service.entry(name)
    async with AsyncExitStack() as opened:
        planned = (await plan_of(service, source, options, opened)).registrations[-1]
        digest = (await opened.enter_async_context(service.stored(planned.content))).name
    namesake = None if planned.number is None else entry.versions.get(planned.number)
    if namesake and _is_archive(source) and not Origin.of(namesake).is_from_path:
        return Reading(fingerprint=fingerprint, terms="", version_key="")  # An upload replaced it.
    for _, version in sorted(entry.versions.items()):
        is_own = planned.number is None or (version is namesake and version is not entry.default)
        if is_own and version.record.digest == digest:
            terms = _terms_of(version.record.options)
            return Reading(fingerprint=fingerprint, terms=terms, version_key=version.record.key)
    return None


async def _read(
    service: Service,
    source: Path,
    label: str,
    fingerprint: str,
    options: ModuleOptions,
    is_final: bool = True,
) -> None:
    async with AsyncExitStack() as opened:
        plan = await plan_of(service, source, options, opened)
        plan.is_final = is_final
        record = (await plan.carry_out(service)).record
    reading = Reading(fingerprint=fingerprint, terms=_terms_of(options), version_key=record.key)
    await service.note_reading(record.module, label, reading)
    service.skipped.pop(record.module, None)


async def _fingerprint(source: Path) -> str:
    return await asyncio.to_thread(fingerprint_of, source)


def _terms_of(options: ModuleOptions) -> str:
    return digest_of_json(options.model_dump(exclude_defaults=True))


def _skip(service: Service, source: Path, error: Exception) -> None:
    name = _name_of(source)
    service.skipped[name] = f"{source.name} cannot be served: {error}"
    log("model skipped", logging.WARNING, module=name, path=str(source), reason=str(error))


def _check_served_any(service: Service, sources: list[Path], errors: list[Exception]) -> None:
    if not sources:
        raise InvalidRequestError(
            f"the folder holds no Triton model, and no file that ends in {', '.join(_SUFFIXES)}"
        )
    faults = [error for error in errors if not isinstance(error, OtherBackendError)]
    has_served = len(errors) < len(sources) or any(_name_of(s) in service.modules for s in sources)
    if faults and not has_served:
        raise InvalidRequestError(f"nothing in the folder can be served: {faults[0]}")


def sources_at(path: Path) -> list[Path]:
    if not path.is_dir() or _is_source(path):
        return [path]
    sources, unreadable = [], []
    if (store := path / _KSERVE_STORE).is_dir() and not _is_source(store):
        sources = sources_at(store)
    for entry in sorted(path.iterdir()):
        try:
            if entry.name.startswith("."):
                continue
            if _is_source(entry) or any(entry.glob("[0-9]*/model.*")):  # of any backend
                sources.append(entry)
        except OSError:
            unreadable.append(entry)
    if any(source.is_dir() or _is_archive(source) for source in sources):
        # Beside another server's models, Python is a script of the owner's and not TorchScript.
        sources = [source for source in sources if source.suffix != ".py"]
    return sources + unreadable


def _is_source(path: Path) -> bool:
    if path.is_dir():
        return is_model_folder(path) or is_model_archive(path)
    return path.name.lower().endswith(_SUFFIXES)


def _is_archive(source: Path) -> bool:
    if source.is_dir():
        return is_model_archive(source)
    return source.name.lower().endswith(_ARCHIVE_SUFFIXES)


def _name_of(source: Path) -> str:
    with suppress(JitError, OSError):
        if _is_archive(source):
            with closing(ModelArchive(source)) as archive:
                return archive.manifest.model_name
    return Path(os.path.abspath(source)).name if os.path.isdir(source) else source.stem
