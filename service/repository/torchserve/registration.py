"""Registers the TorchScript in a model archive, and remembers what TorchServe's routes need."""

import asyncio
import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from ....engine.errors import ArchiveError, NotFoundError
from ....engine.limits import check_limit
from ... import ModuleOptions, Registration, Service
from ...errors import ConflictError
from ...store.files import Content
from ...versions import MAX_SIDE_FILES, Version
from .archive import MANIFEST, ModelArchive
from .handlers import BATCHABLE, BUILT_IN, LABELS_FILE, parse_labels

_METADATA_KEY = "torchserve"


class VersionNotFoundError(NotFoundError):
    """TorchServe tells a missing version from a missing model."""

    code = "version_not_found"


class Origin(BaseModel):
    """What a version is to TorchServe's clients."""

    version: str
    url: str
    handler: str = ""
    is_from_path: bool = False  # and not from a request

    @classmethod
    def of(cls, version: Version) -> "Origin":
        record = version.record
        plain = {"version": str(record.number), "url": record.module}
        return cls.model_validate(record.metadata.get(_METADATA_KEY, plain))

    @property
    def has_custom_handler(self) -> bool:
        return self.handler not in ("", *BUILT_IN)

    @property
    def advice(self) -> str:
        """Why a module takes only JSON, and how to change that."""
        remedy = "attach a processor with --processor (docs/processors.md) to take other input"
        if not self.handler:
            return remedy
        return (
            f"the handler {self.handler!r} is not built in, and Python in an archive is never run, "
            'so the model takes its tensors as {"stack": [...]}; '
            f"{remedy}, or name the model in --bare-tensors to take them bare"
        )


@dataclass(frozen=True)
class Overrides:
    """What a registration may say in place of the archive."""

    name: str | None = None
    url: str | None = None
    handler: str | None = None
    batch_size: int | None = None
    only_adds: bool = False  # as in TorchServe: no version is replaced, and the default stays


def find_version(service: Service, name: str, text: str | None) -> Version:
    """The version that an archive called `text`, or the default."""
    default = service.version(name)
    version = default if text is None else _version_called(service, name, text)
    if version is None:
        raise VersionNotFoundError(f"{name} has no version {text!r}")
    return service.version(name, version.record.number)  # This keeps a pinned one loaded.


def _version_called(service: Service, name: str, text: str) -> Version | None:
    versions = service.modules[name].versions.values() if name in service.modules else ()
    called = [version for version in versions if Origin.of(version).version == text]
    return next(
        (each for each in called if each is service.version(name)), next(iter(called), None)
    )


async def register_archive(
    service: Service, path: Path, options: ModuleOptions, overrides: Overrides
) -> tuple[Version, bool]:
    with closing(await asyncio.to_thread(ModelArchive, path)) as archive:
        registration = await registration_of_archive(service, archive, options, overrides)
        return await service.register(registration)


async def registration_of_archive(
    service: Service, archive: ModelArchive, options: ModuleOptions, overrides: Overrides
) -> Registration:
    """It is good while the archive is open."""
    manifest = archive.manifest
    _check_is_torchscript(archive)
    name = overrides.name or manifest.model_name
    handler = overrides.handler or manifest.handler
    origin = Origin(
        version=manifest.model_version,
        url=overrides.url or f"{name}.mar",
        handler=handler,
        is_from_path=overrides.name is None and not overrides.only_adds,
    )
    same = _version_called(service, name, origin.version)
    if same and overrides.only_adds:
        raise ConflictError(f"version {origin.version} of {name} is already registered")
    settings = await asyncio.to_thread(_settings_of, archive)
    if overrides.batch_size:
        settings["batchSize"] = str(overrides.batch_size)
    options, ignored = _apply(settings, options, handler)
    warnings = _warnings(archive, origin, ignored)
    return Registration(
        name,
        archive.stream(manifest.serialized_file),
        "archive",
        options,
        metadata={_METADATA_KEY: origin.model_dump(), "warnings": warnings},
        side_files=await asyncio.to_thread(_side_files, archive, handler),
        number=same.record.number if same else None,
        only_if_new=True,
        keeps_default=overrides.only_adds,
        is_eval=True,  # as TorchServe's handlers do, and its own examples rely on
    )


def _check_is_torchscript(archive: ModelArchive) -> None:
    manifest = archive.manifest
    if manifest.model_file:
        raise ArchiveError(
            f"the model needs the class in {manifest.model_file}, and Python in an archive is "
            "never run: save it with torch.jit.save, and archive it without --model-file"
        )
    if not manifest.serialized_file:
        raise ArchiveError("the model archive has no serializedFile, so it holds no TorchScript")


def _settings_of(archive: ModelArchive) -> dict[str, str]:
    """The top level of its YAML. Only a value that is a single word or number is kept."""
    import yaml

    if not (name := archive.manifest.config_file):
        return {}
    try:
        document = yaml.load(archive.read(name), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ArchiveError(f"{name} is not valid YAML: {error}") from error
    if not isinstance(document or {}, dict):
        raise ArchiveError(f"{name} must hold settings, such as 'batchSize: 8'")
    return {key: each if isinstance(each, str) else "" for key, each in (document or {}).items()}


def _apply(
    settings: dict[str, str], options: ModuleOptions, handler: str
) -> tuple[ModuleOptions, list[str]]:
    """The options, and the settings that have no effect. Only a built-in handler can batch."""
    size = settings.get("batchSize", "")
    if size != "1":
        if handler not in BATCHABLE or not re.fullmatch(r"[1-9][0-9]{0,8}", size):
            return options, list(settings)
        options = options.model_copy(update={"batch": ["forward"], "max_batch_size": int(size)})
    return options, [name for name in settings if name != "batchSize"]


def _warnings(archive: ModelArchive, origin: Origin, ignored: list[str]) -> list[str]:
    warnings = [f"the setting {name} has no effect" for name in ignored]
    if len(_extra_files(archive)) > MAX_SIDE_FILES:
        warnings.append(f"only the first {MAX_SIDE_FILES} extra files are kept")
    if origin.handler not in BUILT_IN:
        warnings.append(origin.advice)
    elif scripts := [name for name in archive.names if name.endswith(".py")]:
        warnings.append(f"Python in an archive is never run: {', '.join(scripts)}")
    return warnings


def _extra_files(archive: ModelArchive) -> list[str]:
    own = (MANIFEST, archive.manifest.serialized_file)
    names = [name for name in archive.names if name not in own and not name.endswith(("/", ".py"))]
    return sorted(names, key=lambda name: name != LABELS_FILE)


def _side_files(archive: ModelArchive, handler: str) -> dict[str, Content]:
    """For the built-in handlers, and for processors."""
    if handler in BUILT_IN and LABELS_FILE in archive.names:
        parse_labels(archive.read(LABELS_FILE))  # A fault shows now, and not at the first request.
    names = _extra_files(archive)[:MAX_SIDE_FILES]
    check_limit("unpacked_bytes", sum(map(archive.size_of, names)))
    return {name: archive.stream(name) for name in names}
