"""The routes under /v2."""

import base64
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from pydantic import BaseModel

from ...engine.errors import NotFoundError
from ...service import ModuleOptions, Service
from ...service.errors import Failure, InvalidRequestError
from ...service.registry import check_name
from ...service.repository.paths import register_source, stored_models
from ...service.repository.triton.binding import METHOD
from ...service.repository.triton.config import CONFIG_KEY, PLATFORM, ModelConfig, TensorConfig
from ...service.repository.triton.folders import ModelFiles, is_model_folder, register_model
from ...service.statistics import MethodStatistics
from ...service.versions import Version
from ..http.exchange import CurrentExchange, Exchange, Reply
from ..http.families import RouteFamily, request_body
from .messages import read_message
from .model import counters_of, model_of

_EXTENSIONS = [
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "model_repository",
    "sequence",
    "statistics",
]
_MODEL = "/v2/models/{name}"
_MODEL_VERSION = "/v2/models/{name}/versions/{version}"
_FILE_PREFIX = "file:"


def _error_format(failure: Failure, status: int) -> tuple[Any, int]:
    return {"error": failure.full_text}, 400 if status == 422 else status


family = RouteFamily("open inference protocol", ("/v2",), _error_format)


class IndexRequest(BaseModel):
    ready: bool = False


class LoadParameters(BaseModel, extra="allow"):
    """Beside `config`, each `file:VERSION/NAME` holds a file in base64."""

    config: str | None = None


class LoadRequest(BaseModel):
    parameters: LoadParameters = LoadParameters()


def _find(service: Service, name: str, version: str | None) -> Version:
    if version is not None and not (version.isdecimal() and len(version) <= 18):
        raise NotFoundError(f"{name} has no version {version!r}")
    return service.version(name, None if version is None else int(version))


async def _named_version(exchange: CurrentExchange, request: Request, name: str) -> Version:
    return _find(exchange.service, name, request.path_params.get("version"))


NamedVersion = Annotated[Version, Depends(_named_version)]


def _model_route(suffix: str) -> Callable[[Callable[..., Any]], None]:
    """Declares a GET for a model, and the same for one of its versions."""

    def declare(endpoint: Callable[..., Any]) -> None:
        family.inference.get(_MODEL + suffix)(endpoint)
        family.inference.get(_MODEL_VERSION + suffix, include_in_schema=False)(endpoint)

    return declare


@family.hot("POST", f"{_MODEL}/infer")
@family.hot("POST", f"{_MODEL_VERSION}/infer")
async def infer(exchange: Exchange, name: str, version: str | None = None) -> Reply:
    """Run `forward` on named tensors, sent as JSON or as raw bytes."""
    service = exchange.service
    found = _find(service, name, version)
    await model_of(service, found)
    exchange.ticket.target = found.target(METHOD)  # A request that cannot be read counts here.
    request, raw = await read_message(exchange)
    sequence = request.parameters.sequence_id if request else None
    found = found if version else service.choose(name, sequence)
    model = await model_of(service, found)
    with found.target(METHOD) as target:
        return await model.infer(exchange, target, request, raw)


@family.public.get("/v2/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@family.public.get("/v2/health/ready")
async def server_ready(exchange: CurrentExchange, response: Response) -> dict[str, bool]:
    response.status_code = 200 if exchange.service.is_ready else 400
    return {"ready": exchange.service.is_ready}


@family.inference.get("/v2")
async def server_metadata() -> dict[str, Any]:
    return {"name": "jitserve", "version": metadata.version("jitserve"), "extensions": _EXTENSIONS}


@family.inference.get("/v2/models/stats")  # Declared first, or `stats` would be a model's name.
async def all_statistics(exchange: CurrentExchange) -> dict[str, Any]:
    return {"model_stats": [*map(_statistics, _all_versions(exchange.service))]}


@_model_route("/stats")
async def model_statistics(
    exchange: CurrentExchange, request: Request, found: NamedVersion
) -> dict[str, Any]:
    siblings = _versions_of(exchange.service, found.record.module)
    versions = [found] if "version" in request.path_params else siblings
    return {"model_stats": [*map(_statistics, versions)]}


@_model_route("/ready")
async def model_ready(exchange: CurrentExchange, found: NamedVersion) -> dict[str, Any]:
    model = await model_of(exchange.service, found)
    return {"name": model.name, "ready": True}


@_model_route("")
async def model_metadata(exchange: CurrentExchange, found: NamedVersion) -> dict[str, Any]:
    config = (await model_of(exchange.service, found)).config
    versions = _versions_of(exchange.service, config.name)
    return {
        "name": config.name,
        "versions": [str(version.record.number) for version in versions],
        "platform": PLATFORM,
        "inputs": [_tensor_metadata(config, each) for each in config.input],
        "outputs": [_tensor_metadata(config, each) for each in config.output],
    }


@_model_route("/config")
async def model_configuration(exchange: CurrentExchange, found: NamedVersion) -> dict[str, Any]:
    return (await model_of(exchange.service, found)).config.as_json()


@family.inference.post("/v2/repository/index", openapi_extra=request_body(IndexRequest))
async def repository_index(exchange: CurrentExchange) -> list[dict[str, str]]:
    """The versions that are served, and the models in the model store that are not."""
    request, service = IndexRequest.model_validate(await exchange.document()), exchange.service
    index = [
        {**_identity(version), "state": "READY", "reason": _remarks(service, version)}
        for version in _all_versions(service)
    ]
    if not request.ready:
        unloaded = sorted((await stored_models(service)).keys() - service.modules.keys())
        index += [
            {"name": name, "state": "UNAVAILABLE", "reason": service.skipped.get(name, "unloaded")}
            for name in unloaded
        ]
    return index


@family.management.post("/v2/repository/models/{name}/load")
async def load_model(exchange: CurrentExchange, name: str) -> Response:
    """Load or reload a model from the model store, or from the files in the request."""
    check_name(name)
    service, parameters = (
        exchange.service,
        LoadRequest.model_validate(await exchange.document()).parameters,
    )
    options, uploaded = _present_options(service, name), _uploaded_files(parameters)
    sources = (await stored_models(service)).get(name, [])
    if uploaded or parameters.config is not None:
        files = ModelFiles(uploaded) if uploaded else await _present_files(service, name, sources)
        await register_model(service, name, files, options, parameters.config)
    else:
        for source in sources:
            await register_source(service, source, options)
        await service.version(name).load()
    return Response()


@family.management.post("/v2/repository/models/{name}/unload")
async def unload_model(exchange: CurrentExchange, name: str) -> Response:
    """Stop serving a model. Its files in the model store stay."""
    service = exchange.service
    if name in service.modules or name not in await stored_models(service):
        await service.delete(name)
    return Response()


def _uploaded_files(parameters: LoadParameters) -> dict[str, bytes]:
    files = {}
    for key, text in (parameters.model_extra or {}).items():
        if not key.startswith(_FILE_PREFIX):
            raise InvalidRequestError(f"the parameter {key!r} is neither config nor file:PATH")
        try:
            files[key.removeprefix(_FILE_PREFIX)] = base64.b64decode(text)
        except (ValueError, TypeError) as error:
            raise InvalidRequestError(f"the parameter {key!r} is not base64: {error}") from error
    return files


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


def _remarks(service: Service, version: Version) -> str:
    return "; ".join(filter(None, [service.skipped.get(version.record.module), *version.warnings]))


def _statistics(version: Version) -> dict[str, Any]:
    history = version.histories.get(METHOD)
    shared = history.statistics if history else MethodStatistics()
    return _identity(version) | counters_of(version).as_json(shared)


def _tensor_metadata(config: ModelConfig, tensor: TensorConfig) -> dict[str, Any]:
    shape = config.full_shape(tensor.dims)
    return {"name": tensor.name, "datatype": tensor.datatype, "shape": shape}
