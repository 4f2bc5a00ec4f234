"""All that the protocol does beside inference, as the documents that HTTP sends."""

from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from ...engine.errors import NotFoundError
from ...service import ModuleOptions, Service
from ...service.errors import InvalidRequestError
from ...service.pipelines.host import Processors
from ...service.registry import check_name
from ...service.repository.paths import register_sources, stored_models
from ...service.repository.triton.binding import METHOD
from ...service.repository.triton.config import CONFIG_KEY, PYTHON, ModelConfig, TensorConfig
from ...service.repository.triton.folders import ModelFiles, is_model_folder, register_model
from ...service.statistics import MethodStatistics
from ...service.versions import Version
from .model import counters_of, model_of

Document = dict[str, Any]

_EXTENSIONS = [
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "model_repository",
    "schedule_policy",
    "sequence",
    "statistics",
]
_FILE_PREFIX = "file:"


def number_of(name: str, version: str | None) -> int | None:
    if version and not (version.isdecimal() and len(version) <= 18):
        raise NotFoundError(f"{name} has no version {version!r}")
    return int(version) if version else None


def find(service: Service, name: str, version: str | None) -> Version:
    return service.version(name, number_of(name, version))


def server_metadata() -> Document:
    return {"name": "jitserve", "version": metadata.version("jitserve"), "extensions": _EXTENSIONS}


async def check_ready(service: Service, version: Version) -> None:
    await (await model_of(service, version)).check_ready()


async def model_metadata(service: Service, version: Version) -> Document:
    config = (await model_of(service, version)).offered_config(version)
    return {
        "name": config.name,
        "versions": [str(each.record.number) for each in _versions_of(service, config.name)],
        "platform": config.platform or config.backend,
        "inputs": [_tensor_metadata(config, each) for each in config.input],
        "outputs": [_tensor_metadata(config, each) for each in config.output],
    }


async def model_configuration(service: Service, version: Version) -> Document:
    return (await model_of(service, version)).offered_config(version).as_json()


def statistics(service: Service, name: str | None = None, version: str | None = None) -> Document:
    """Of one version, of one model, or of all."""
    if name and version:
        versions = [find(service, name, version)]
    else:
        versions = _versions_of(service, name) if name else _all_versions(service)
    return {"model_stats": [*map(_statistics, versions)]}


async def index(service: Service, only_ready: bool) -> list[dict[str, str]]:
    """The versions that are served, and the models in the model store that are not."""
    entries = [_identity(each) | _state_of(service, each) for each in _all_versions(service)]
    if only_ready:
        return [entry for entry in entries if entry["state"] == "READY"]
    unloaded = sorted((await stored_models(service)).keys() - service.modules.keys())
    return entries + [
        {"name": name, "state": "UNAVAILABLE", "reason": service.skipped.get(name, "unloaded")}
        for name in unloaded
    ]


def file_named_by(parameter: str) -> str:
    if not parameter.startswith(_FILE_PREFIX):
        raise InvalidRequestError(f"the parameter {parameter!r} is neither config nor file:PATH")
    return parameter.removeprefix(_FILE_PREFIX)


async def load(
    service: Service, name: str, config: str | None, uploaded: Mapping[str, bytes]
) -> None:
    """From the model store, or from the files in the request. An ensemble brings its steps."""
    check_name(name)
    options, stored = _present_options(service, name), await stored_models(service)
    sources = stored.get(name, [])
    if uploaded or config is not None:
        files = ModelFiles(uploaded) if uploaded else await _present_files(service, name, sources)
        await register_model(service, name, files, options, config)
    else:
        await register_sources(service, sources, options)
        await service.version(name).load()
    for step in _steps_of(service.version(name)):
        if step in stored and step not in service.modules:
            await load(service, step, None, {})


async def unload(service: Service, name: str, with_steps: bool) -> None:
    """Its files in the model store stay. A step that another ensemble uses is kept."""
    steps = _steps_of(service.version(name)) if with_steps and name in service.modules else []
    if name in service.modules or name not in await stored_models(service):
        await service.delete(name)
    for step in steps:
        is_needed = any(step in _steps_of(each) for each in _all_versions(service))
        if step in service.modules and not is_needed:
            await unload(service, step, with_steps)


def _steps_of(version: Version) -> list[str]:
    scheduling = version.record.metadata.get(CONFIG_KEY, {}).get("ensemble_scheduling", {})
    return [step["model_name"] for step in scheduling.get("step", [])]


def _state_of(service: Service, version: Version) -> dict[str, str]:
    record = version.record
    lacks = [f"the model {step}" for step in _steps_of(version) if step not in service.modules]
    is_python = record.metadata.get(CONFIG_KEY, {}).get("backend") == PYTHON
    if is_python and METHOD not in Processors.of(service).attached_to(record):
        lacks.append("a processor")
    if lacks:
        return {"state": "UNAVAILABLE", "reason": f"it needs {' and '.join(lacks)}"}
    remarks = filter(None, [service.skipped.get(record.module), *version.warnings])
    return {"state": "READY", "reason": "; ".join(remarks)}


def _present_options(service: Service, name: str) -> ModuleOptions:
    """A reload keeps them, but for the batching that a configuration asked for."""
    if name not in service.modules:
        return ModuleOptions()
    record = service.version(name).record
    return record.options.model_copy(update={"batch": []} if CONFIG_KEY in record.metadata else {})


async def _present_files(service: Service, name: str, sources: list[Path]) -> ModelFiles:
    """The model's folder in a repository, or else the versions that are served."""
    for source in sources:
        if is_model_folder(source):
            return ModelFiles.in_folder(source)
    versions = _versions_of(service, name)
    for version in versions:
        await version.check_files()
    return ModelFiles({f"{each.record.number}/model.pt": each.path for each in versions})


def _versions_of(service: Service, name: str) -> list[Version]:
    return [version for _, version in sorted(service.entry(name).versions.items())]


def _all_versions(service: Service) -> list[Version]:
    return [version for name in sorted(service.modules) for version in _versions_of(service, name)]


def _identity(version: Version) -> dict[str, str]:
    return {"name": version.record.module, "version": str(version.record.number)}


def _statistics(version: Version) -> dict[str, Any]:
    history = version.histories.get(METHOD)
    shared = history.statistics if history else MethodStatistics()
    return _identity(version) | counters_of(version).as_json(shared)


def _tensor_metadata(config: ModelConfig, tensor: TensorConfig) -> dict[str, Any]:
    shape = config.full_shape(tensor.dims)
    return {"name": tensor.name, "datatype": tensor.datatype, "shape": shape}
