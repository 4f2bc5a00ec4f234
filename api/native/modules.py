"""Registering, describing, rolling back and deleting modules."""

import asyncio
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Query, Response

from ...engine.limits import check_limit
from ...service import ModuleOptions, Registration, Service
from ...service.errors import InvalidRequestError
from ...service.registry import check_name
from ...service.repository.torchserve.archive import is_model_archive
from ...service.repository.torchserve.registration import Overrides, register_archive
from ...service.sources import head_of
from ...service.versions import Version
from ..http.exchange import CurrentExchange
from ..http.families import RouteFamily, request_body
from ..wire.documents import parse_document
from .methods import describe_method
from .models import ErrorReply, ModuleInfo, ModuleList, ModuleSummary, ModuleText, VersionChoice

family = RouteFamily("modules", error_model=ErrorReply)

MODULE = "/v1/modules/{name}"

_UPLOAD = request_body(ModuleText)
_UPLOAD["requestBody"]["content"]["application/octet-stream"] = {
    "schema": {"type": "string", "format": "binary"}
}


@family.management.put(
    MODULE,
    status_code=201,
    responses={200: {"model": ModuleInfo, "description": "A new version of an existing module"}},
    openapi_extra=_UPLOAD,
)
async def register_module(
    exchange: CurrentExchange,
    name: str,
    options: Annotated[ModuleOptions, Query()],
    response: Response,
) -> ModuleInfo:
    """Load and warm an archive, a .mar, source or IR, and make it the module's default version."""
    check_name(name)
    service = exchange.service
    async with service.stored(exchange.upload()) as path:
        previous = service.version(name) if name in service.modules else None
        if await asyncio.to_thread(is_model_archive, path):
            version, is_new = await register_archive(service, path, options, Overrides(name))
        else:
            version, is_new = await service.register(registration_of_upload(name, path, options))
    response.status_code = 201 if is_new else 200
    described = await _describe(service, version)
    if previous:
        described.warnings += _dropped_options(previous, version)
    return described


@family.inference.get("/v1/modules")
async def list_modules(exchange: CurrentExchange) -> ModuleList:
    service = exchange.service
    defaults = [service.version(name) for name in sorted(service.modules)]
    return ModuleList(modules=[ModuleSummary(**_summary(service, each)) for each in defaults])


@family.inference.get(MODULE)
async def get_module(
    exchange: CurrentExchange, name: str, version: int | None = None
) -> ModuleInfo:
    return await _describe(exchange.service, exchange.service.version(name, version))


@family.management.patch(MODULE, openapi_extra=request_body(VersionChoice))
async def set_default_version(exchange: CurrentExchange, name: str) -> ModuleInfo:
    """Roll back, or forward: make a stored version the default."""
    choice = VersionChoice.model_validate(await exchange.document())
    version = await exchange.service.set_default_version(name, choice.version)
    return await _describe(exchange.service, version)


@family.management.delete(MODULE, status_code=204)
async def delete_module(exchange: CurrentExchange, name: str) -> None:
    """Remove every version and session of a module. Calls already accepted still finish."""
    await exchange.service.delete(name)


def registration_of_upload(name: str, path: Path, options: ModuleOptions) -> Registration:
    """What was uploaded is a module, or JSON around a module's text."""
    head = head_of(path).lstrip()
    if not head:
        raise InvalidRequestError('the body is empty: send an archive, {"source"} or {"ir"}')
    if not head.startswith("{"):
        return Registration(name, path, options=options)
    check_limit("source_bytes", path.stat().st_size)
    match ModuleText.model_validate(parse_document(path.read_bytes())):
        case ModuleText(source=str(source), ir=None):
            return Registration(name, source.encode(errors="replace"), "source", options)
        case ModuleText(source=None, ir=str(ir)):
            return Registration(name, ir.encode(errors="replace"), "ir", options)
    raise InvalidRequestError('the body must have exactly one of "source" and "ir"')


def _dropped_options(old: Version, new: Version) -> list[str]:
    """None is inherited: batching or a precision that suited one model may spoil the next."""
    dropped = old.record.options.missing_from(new.record.options)
    return [
        f"version {old.record.number} has {urlencode({name: value}, doseq=True)}, and this one "
        "does not: options belong to a version, so register with it again to keep it"
        for name, value in dropped.items()
    ]


def _summary(service: Service, version: Version) -> dict[str, Any]:
    record = version.record
    entry = service.entry(record.module)
    return {
        "name": record.module,
        "version": record.number,
        "default_version": entry.default.record.number,
        "versions": sorted(entry.versions),
        "kind": record.kind,
        "digest": record.digest,
        "created": record.created,
        "loaded": version.description is not None,
        "options": record.options,
        "warnings": version.warnings,
    }


async def _describe(service: Service, version: Version) -> ModuleInfo:
    description = await version.load()
    return ModuleInfo(
        **_summary(service, version),
        methods=[describe_method(version.target(name)) for name in description.methods],
        stateful=description.is_stateful,
        unsupported_operators=[*description.unsupported_operators],
    )
