"""TorchServe's management API."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from ...engine.errors import NotFoundError
from ...engine.limits import check_limit
from ...service import ModuleOptions, Service
from ...service.errors import InvalidRequestError
from ...service.repository.paths import stored_sources
from ...service.repository.torchserve.registration import (
    Origin,
    Overrides,
    find_version,
    register_archive,
)
from ...service.sources import head_of
from ...service.versions import Version
from ..http.exchange import CurrentExchange
from ..http.families import OwnFamily
from ..wire.documents import parse_document
from .errors import error_format

family = OwnFamily("torchserve", ("/models",), error_format)

_MODEL = "/models/{name}"
_MODEL_VERSION = "/models/{name}/{version}"


class Status(BaseModel):
    status: str


class RegisterQuery(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    url: str | None = Field(default=None, description="A file's name in the model store.")
    model_name: str | None = None
    handler: str | None = None
    batch_size: int | None = Field(default=None, gt=0)


@family.inference.get("/models")
async def list_models(
    exchange: CurrentExchange,
    limit: Annotated[int, Query(gt=0)] = 100,
    next_page_token: Annotated[int, Query(ge=0)] = 0,
) -> dict[str, Any]:
    service, end = exchange.service, next_page_token + limit
    names = sorted(service.modules)
    models = [
        {"modelName": name, "modelUrl": Origin.of(service.version(name)).url}
        for name in names[next_page_token:end]
    ]
    return {"models": models} | ({"nextPageToken": str(end)} if end < len(names) else {})


@family.inference.get(_MODEL)
@family.inference.get(_MODEL_VERSION, include_in_schema=False)
async def describe_model(
    exchange: CurrentExchange, name: str, version: str | None = None
) -> list[dict[str, Any]]:
    """The default version, a given one, or `all`."""
    service = exchange.service
    if version == "all":
        return [_describe(service, each) for each in service.entry(name).versions.values()]
    found = find_version(service, name, version)
    await found.load()
    return [_describe(service, found)]


@family.management.post("/models")
async def register_model(
    exchange: CurrentExchange, query: Annotated[RegisterQuery, Query()]
) -> Status:
    """Register the archive that `url` names in the model store, or else the one in the body.

    The parameters may also come as a JSON body.
    """
    service = exchange.service
    if query.url:
        version = await _register(service, query)
    else:
        async with service.stored(exchange.upload()) as path:
            if head_of(path).lstrip().startswith("{"):
                check_limit("source_bytes", path.stat().st_size)
                given = query.model_dump(exclude_none=True) | parse_document(path.read_bytes())
                version = await _register(service, RegisterQuery.model_validate(given))
            else:
                version = await _register(service, query, path if path.stat().st_size else None)
    done = f'Model "{version.record.module}" Version: {Origin.of(version).version} registered'
    return Status(status="; ".join([done, *version.warnings]))


@family.management.put(_MODEL)
@family.management.put(_MODEL_VERSION, include_in_schema=False)
async def scale_workers(exchange: CurrentExchange, name: str, version: str | None = None) -> Status:
    """Accepted, so that scripts go on working. All models share the server's threads."""
    await find_version(exchange.service, name, version).load()
    return Status(status=f'Model "{name}" is ready; workers are shared, so none were scaled')


@family.management.put(f"{_MODEL_VERSION}/set-default")
async def set_default(exchange: CurrentExchange, name: str, version: str) -> Status:
    service = exchange.service
    await service.set_default_version(name, find_version(service, name, version).record.number)
    return Status(status=f'Default version successfully updated for model "{name}" to "{version}"')


@family.management.delete(_MODEL)
@family.management.delete(_MODEL_VERSION, include_in_schema=False)
async def unregister_model(
    exchange: CurrentExchange, name: str, version: str | None = None
) -> Status:
    """Remove one version. The default can go only when it is the last."""
    service = exchange.service
    number = find_version(service, name, version).record.number
    if len(service.entry(name).versions) == 1:
        await service.delete(name)
    else:
        await service.delete_version(name, number)
    return Status(status=f'Model "{name}" unregistered')


async def _register(service: Service, query: RegisterQuery, upload: Path | None = None) -> Version:
    path = await _in_model_store(service, query.url) if query.url else upload
    if path is None:
        raise InvalidRequestError("give the parameter url, or send an archive as the body")
    overrides = Overrides(query.model_name, query.url, query.handler, query.batch_size, True)
    return (await register_archive(service, path, ModuleOptions(), overrides))[0]


async def _in_model_store(service: Service, url: str) -> Path:
    """The name is compared with the store's listing, so it is never fetched or opened as given."""
    if "/" in url:
        raise InvalidRequestError(
            "no URL or path is ever fetched: give the name of a file in the model store, "
            "or send the archive as the body"
        )
    for path in await stored_sources(service):
        if path.name == url:
            return path
    raise NotFoundError(f"the model store has no {url!r}; see --model-store")


def _describe(service: Service, version: Version) -> dict[str, Any]:
    record, origin, settings = version.record, Origin.of(version), service.settings
    waiting = service.backlog(record.module).jobs
    worker = {
        "id": str(record.number),
        "startTime": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="seconds"),
        "status": "READY",
        "memoryUsage": 0,
        "pid": os.getpid(),
        "gpu": settings.device != "cpu",
    }
    return {
        "modelName": record.module,
        "modelVersion": origin.version,
        "modelUrl": origin.url,
        "runtime": "jitserve",
        "minWorkers": 1,
        "maxWorkers": 1,
        "batchSize": record.options.max_batch_size if record.options.batch else 1,
        "maxBatchDelay": 0,
        "loadedAtStartup": origin.is_from_path,
        "workers": [worker],
        "jobQueueStatus": {
            "remainingCapacity": max(settings.max_queue_requests - waiting, 0),
            "pendingRequests": waiting,
        },
        "warnings": version.warnings,
    }
