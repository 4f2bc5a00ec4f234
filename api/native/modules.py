"""Registering, describing, rolling back and deleting modules."""

import asyncio
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Query, Response

from ...engine.limits import check_limit
from ...service import ModuleOptions, Registration, Service
from ...service.errors import InvalidRequestError
from ...service.registry import Rollout, check_name
from ...service.repository.torchserve.archive import ModelArchive, is_model_archive
from ...service.repository.torchserve.registration import Overrides, registration_of_archive
from ...service.sources import head_of
from ...service.versions import Version
from ...service.waiting import shielded
from ..http.exchange import CurrentExchange, Exchange
from ..http.families import OwnFamily, request_body
from ..wire.documents import parse_document
from .methods import describe_method
from .models import ErrorReply, ModuleInfo, ModuleList, ModuleSummary, ModuleText, RegisterQuery
from .openapi import document_of

family = OwnFamily("modules", error_model=ErrorReply)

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
    query: Annotated[RegisterQuery, Query()],
    response: Response,
) -> ModuleInfo:
    """Load and warm an archive, a .mar, source or IR, as the module's next version."""
    check_name(name)
    service = exchange.service
    options = ModuleOptions(**query.model_dump(exclude={"default", "verify"}))
    async with service.stored(exchange.upload()) as path:
        previous = service.version(name) if name in service.modules else None
        with ExitStack() as opened:
            if await asyncio.to_thread(is_model_archive, path):
                archive = opened.enter_context(closing(await asyncio.to_thread(ModelArchive, path)))
                upload = await registration_of_archive(service, archive, options, Overrides(name))
            else:
                upload = registration_of_upload(name, path, options)
            upload = replace(upload, keeps_default=not query.default, verifies=query.verify)
            version, is_new = await _register_unless_abandoned(exchange, upload)
    if query.default and service.version(name) is not version and upload.only_if_new:
        await service.set_default_version(name, version.record.number)  # It was stored already.
    response.status_code = 201 if is_new else 200
    described = await _describe(service, version)
    if previous:
        described.warnings += _dropped_options(previous, version)
    if query.verify and not described.verified_calls:
        described.warnings.append("it is not verified: this server has no recent call to try")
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


@family.inference.get(f"{MODULE}/openapi.json")
async def get_module_openapi(
    exchange: CurrentExchange, name: str, version: int | None = None
) -> dict[str, Any]:
    """An OpenAPI document of the module's methods, with their dtypes, sizes and ranges."""
    chosen = exchange.service.version(name, version)
    return document_of(name, chosen.record.number, (await chosen.load()).methods)


@family.management.patch(MODULE, openapi_extra=request_body(Rollout))
async def set_default_version(exchange: CurrentExchange, name: str) -> ModuleInfo:
    """Roll back or forward, share the traffic between versions, or shadow one."""
    service, rollout = exchange.service, Rollout.model_validate(await exchange.document())
    if rollout.version is None and not rollout.model_fields_set - {"version"}:
        raise InvalidRequestError('give at least one of "version", "traffic" and "shadow"')
    await service.roll_out(name, rollout)
    return await _describe(service, service.version(name, rollout.version))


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


async def _register_unless_abandoned(
    exchange: Exchange, upload: Registration
) -> tuple[Version, bool]:
    """A load cannot be interrupted, but if the caller left meanwhile, nothing comes of it."""
    async with exchange.service.staged(upload) as staged:
        loading = asyncio.ensure_future(staged.load())
        try:
            await exchange.while_connected(shielded(loading))
        finally:
            await asyncio.wait([loading])
        return await staged.commit()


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
        "traffic": entry.shares,
        "shadow": entry.record.shadow,
        "shadow_report": entry.shadow and entry.shadow.shadow_report,
        "kind": record.kind,
        "digest": record.digest,
        "created": record.created,
        "loaded": version.description is not None,
        "options": record.options,
        "options_query": urlencode(record.options.model_dump(exclude_defaults=True), doseq=True),
        "warnings": version.warnings,
    }


async def _describe(service: Service, version: Version) -> ModuleInfo:
    description = await version.load()
    return ModuleInfo(
        **_summary(service, version),
        methods=[describe_method(version.target(name)) for name in description.methods],
        verified_calls=version.verified_calls,
        stateful=description.is_stateful,
        unsupported_operators=[*description.unsupported_operators],
    )
