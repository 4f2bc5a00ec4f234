"""The routes under /v2."""

import base64
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from ...service.errors import Failure, InvalidRequestError
from ...service.repository.triton.binding import METHOD
from ...service.versions import Version
from ..http.exchange import CurrentExchange, Exchange, Reply
from ..http.families import OwnFamily, request_body
from . import operations, unserved
from .inference import Inference
from .messages import (
    InferRequest,
    OutputParameters,
    ReplyTensor,
    decode_inputs,
    decode_only_input,
    encode_reply,
    read_message,
)
from .model import choose_version, model_of

_MODEL = "/v2/models/{name}"
_MODEL_VERSION = "/v2/models/{name}/versions/{version}"
_NO_WISHES = OutputParameters()
_READ_OR_SET = ["GET", "POST"]

MemoryKind = Literal["system", "cuda"]


def _error_format(failure: Failure, status: int) -> tuple[Any, int]:
    return {"error": failure.full_text}, 400 if status == 422 else status


family = OwnFamily("open inference protocol", ("/v2",), _error_format)


class IndexRequest(BaseModel):
    ready: bool = False


class LoadParameters(BaseModel, extra="allow"):
    """Beside `config`, each `file:VERSION/NAME` holds a file in base64."""

    config: str | None = None


class LoadRequest(BaseModel):
    parameters: LoadParameters = LoadParameters()


class UnloadParameters(BaseModel):
    unload_dependents: bool = False


class UnloadRequest(BaseModel):
    parameters: UnloadParameters | None = None


async def _named_version(exchange: CurrentExchange, request: Request, name: str) -> Version:
    return operations.find(exchange.service, name, request.path_params.get("version"))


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
    service, ticket, number = exchange.service, exchange.ticket, operations.number_of(name, version)
    await model_of(service, found := service.version(name, number))
    ticket.target = found.target(METHOD)  # A request that cannot be read counts here.
    message, raw = await read_message(exchange)
    is_bare = message is None
    message = message or InferRequest([], parameters={"binary_data_output": True})
    wishes = {each.name: each.parameters or _NO_WISHES for each in message.outputs}
    request = Inference(ticket, exchange.headers, message.parameters)
    request.outputs = {name: each.classification for name, each in wishes.items()}
    found = choose_version(service, name, number, request.parameters.sequence_id)
    model = await model_of(service, found)
    with found.target(METHOD) as target:
        ticket.target = target
        if is_bare:
            request.inputs = decode_only_input(model.config, raw)
        else:
            request.inputs = await decode_inputs(exchange, message, raw)
        is_in_sequence = bool(request.parameters.sequence_id)
        await exchange.keep_in_step(keeps_order=target.touches_state or is_in_sequence)
        tensors = await exchange.while_connected(model.infer(target, request))
    await exchange.keep_in_step()
    outputs, by_default = [], request.parameters.binary_data_output
    for output, tensor in (tensors or {}).items():
        is_raw = wishes.get(output, _NO_WISHES).binary_data
        outputs.append(ReplyTensor(output, tensor, by_default if is_raw is None else is_raw))
    head = {"id": message.id} if message.id else {}
    head |= {"model_name": name, "model_version": str(model.number)}
    return await encode_reply(head, outputs)


@family.public.get("/v2/health/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@family.public.get("/v2/health/ready")
async def server_ready(exchange: CurrentExchange, response: Response) -> dict[str, bool]:
    response.status_code = 200 if exchange.service.is_ready else 400
    return {"ready": exchange.service.is_ready}


@family.inference.get("/v2")
async def server_metadata() -> dict[str, Any]:
    return operations.server_metadata()


@family.inference.get("/v2/models/stats")  # Declared first, or `stats` would be a model's name.
async def all_statistics(exchange: CurrentExchange) -> dict[str, Any]:
    return operations.statistics(exchange.service)


@_model_route("/stats")
async def model_statistics(
    exchange: CurrentExchange, request: Request, name: str
) -> dict[str, Any]:
    return operations.statistics(exchange.service, name, request.path_params.get("version"))


@_model_route("/ready")
async def model_ready(exchange: CurrentExchange, found: NamedVersion) -> dict[str, Any]:
    await operations.check_ready(exchange.service, found)
    return {"name": found.record.module, "ready": True}


@_model_route("")
async def model_metadata(exchange: CurrentExchange, found: NamedVersion) -> dict[str, Any]:
    return await operations.model_metadata(exchange.service, found)


@_model_route("/config")
async def model_configuration(exchange: CurrentExchange, found: NamedVersion) -> dict[str, Any]:
    return await operations.model_configuration(exchange.service, found)


@family.inference.post("/v2/repository/index", openapi_extra=request_body(IndexRequest))
async def repository_index(exchange: CurrentExchange) -> list[dict[str, str]]:
    """The versions that are served, and the models in the model store that are not."""
    request = IndexRequest.model_validate(await exchange.document())
    return await operations.index(exchange.service, request.ready)


@family.management.post("/v2/repository/models/{name}/load")
async def load_model(exchange: CurrentExchange, name: str) -> Response:
    """Load or reload a model from the model store, or from the files in the request."""
    parameters = LoadRequest.model_validate(await exchange.document()).parameters
    await operations.load(exchange.service, name, parameters.config, _uploaded_files(parameters))
    return Response()


@family.management.post("/v2/repository/models/{name}/unload")
async def unload_model(exchange: CurrentExchange, name: str) -> Response:
    """Stop serving a model. Its files in the model store stay."""
    parameters = UnloadRequest.model_validate(await exchange.document()).parameters
    await operations.unload(
        exchange.service, name, bool(parameters and parameters.unload_dependents)
    )
    return Response()


@family.inference.get("/v2/{kind}sharedmemory/status", include_in_schema=False)
@family.inference.get("/v2/{kind}sharedmemory/region/{name}/status", include_in_schema=False)
async def regions(kind: MemoryKind, name: str = "") -> Response:
    return JSONResponse(unserved.regions(name))


@family.inference.post("/v2/{kind}sharedmemory/region/{name}/register", include_in_schema=False)
async def register_region(kind: MemoryKind) -> Response:
    unserved.register_region()


@family.inference.post("/v2/{kind}sharedmemory/unregister", include_in_schema=False)
@family.inference.post("/v2/{kind}sharedmemory/region/{name}/unregister", include_in_schema=False)
async def unregister_region(kind: MemoryKind) -> Response:
    return Response()


@family.inference.api_route("/v2/trace/setting", methods=_READ_OR_SET, include_in_schema=False)
@family.inference.api_route(
    f"{_MODEL}/trace/setting", methods=_READ_OR_SET, include_in_schema=False
)
async def trace_settings(exchange: CurrentExchange, name: str = "") -> Response:
    return JSONResponse(unserved.trace_settings(exchange.service, name, await exchange.document()))


@family.inference.api_route("/v2/logging", methods=_READ_OR_SET, include_in_schema=False)
async def log_settings(exchange: CurrentExchange) -> Response:
    return JSONResponse(unserved.log_settings(exchange.service, await exchange.document()))


def _uploaded_files(parameters: LoadParameters) -> dict[str, bytes]:
    files = {}
    for key, text in (parameters.model_extra or {}).items():
        name = operations.file_named_by(key)
        try:
            files[name] = base64.b64decode(text)
        except (ValueError, TypeError) as error:
            raise InvalidRequestError(f"the parameter {key!r} is not base64: {error}") from error
    return files
