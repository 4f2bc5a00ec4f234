"""Triton's gRPC service and the standard health check, on the service's own event loop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health_pb2
from tritonclient.grpc import service_pb2

from ...engine.errors import JitError, NotFoundError
from ...service import Service, Settings
from ...service.admission import Ticket
from ...service.errors import InvalidRequestError
from ...service.logs import log
from ..http.access import AccessPolicy, Role
from ..http.open_files import connections_for_each_port
from . import operations, unserved
from .grpc_calls import Call, Streaming, handler_of, one_reply
from .grpc_inference import infer, stream_infer
from .grpc_messages import Message, from_document, values_of
from .operations import Document, find

Operation = Callable[[Service, Message], Awaitable[Document]]

_INFERENCE, _HEALTH = "inference.GRPCInferenceService", "grpc.health.v1.Health"
_LARGEST_OPTION = 2**31 - 1
_WATCH_SECONDS = 0.2
_SECONDS_TO_ANSWER_AFTER_DRAIN = 0.3

_operations: dict[str, tuple[Role, Operation]] = {}


def _operation(name: str, role: Role = Role.INFERENCE) -> Callable[[Operation], None]:
    """Its messages are NAMERequest and NAMEResponse, the latter given as a document."""
    return lambda operation: _operations.update({name: (role, operation)})


@_operation("ServerLive", Role.PUBLIC)
async def _server_live(service: Service, request: Message) -> Document:
    return {"live": True}


@_operation("ServerReady", Role.PUBLIC)
async def _server_ready(service: Service, request: Message) -> Document:
    return {"ready": service.is_ready}


@_operation("ServerMetadata")
async def _server_metadata(service: Service, request: Message) -> Document:
    return operations.server_metadata()


@_operation("ModelReady")
async def _model_ready(service: Service, request: Message) -> Document:
    try:
        await operations.check_ready(service, find(service, request.name, request.version))
    except JitError:
        return {"ready": False}
    return {"ready": True}


@_operation("ModelMetadata")
async def _model_metadata(service: Service, request: Message) -> Document:
    return await operations.model_metadata(service, find(service, request.name, request.version))


@_operation("ModelConfig")
async def _model_config(service: Service, request: Message) -> Document:
    version = find(service, request.name, request.version)
    return {"config": await operations.model_configuration(service, version)}


@_operation("ModelStatistics")
async def _model_statistics(service: Service, request: Message) -> Document:
    return operations.statistics(service, request.name, request.version)


@_operation("RepositoryIndex")
async def _repository_index(service: Service, request: Message) -> Document:
    return {"models": await operations.index(service, request.ready)}


@_operation("RepositoryModelLoad", Role.MANAGEMENT)
async def _load(service: Service, request: Message) -> Document:
    given = dict(request.parameters)
    config = given.pop("config").string_param if "config" in given else None
    files = {operations.file_named_by(key): each.bytes_param for key, each in given.items()}
    await operations.load(service, request.model_name, config, files)
    return {}


@_operation("RepositoryModelUnload", Role.MANAGEMENT)
async def _unload(service: Service, request: Message) -> Document:
    with_steps = bool(values_of(request.parameters).get("unload_dependents"))
    await operations.unload(service, request.model_name, with_steps)
    return {}


async def _regions(service: Service, request: Message) -> Document:
    return {"regions": dict(unserved.regions(request.name))}


async def _register_region(service: Service, request: Message) -> Document:
    unserved.register_region()


async def _unregister_region(service: Service, request: Message) -> Document:
    return {}


for _memory in ("SystemSharedMemory", "CudaSharedMemory"):
    _operation(f"{_memory}Status")(_regions)
    _operation(f"{_memory}Register")(_register_region)
    _operation(f"{_memory}Unregister")(_unregister_region)


@_operation("TraceSetting")
async def _trace_settings(service: Service, request: Message) -> Document:
    changes = {name: list(each.value) or None for name, each in request.settings.items()}
    settings = unserved.trace_settings(service, request.model_name, changes)
    return {"settings": {name: {"value": value} for name, value in settings.items()}}


@_operation("LogSettings")
async def _log_settings(service: Service, request: Message) -> Document:
    fields = {bool: "bool_param", int: "uint32_param", str: "string_param"}
    settings = unserved.log_settings(service, values_of(request.settings))
    return {"settings": {name: {fields[type(each)]: each} for name, each in settings.items()}}


async def _check_health(call: Call, ticket: Ticket, request: Message) -> Message:
    if request.service not in ("", _INFERENCE):
        raise NotFoundError(f"no service is named {request.service!r}")
    return _health_of(call.service)


async def _watch_health(call: Call) -> None:
    await one_reply(_check_health)(call)
    last = _health_of(call.service)
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        if (health := _health_of(call.service)) != last:
            await call.write(last := health)


def _health_of(service: Service) -> Message:
    return health_pb2.HealthCheckResponse(status="SERVING" if service.is_ready else "NOT_SERVING")


@asynccontextmanager
async def serving(service: Service) -> AsyncIterator[None]:
    settings = service.settings
    server = grpc.aio.server(handlers=_handlers(service), options=_options(settings))
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    address = f"{host}:{settings.grpc_port}"
    try:
        if credentials := _credentials(settings):
            port = server.add_secure_port(address, credentials)
        else:
            port = server.add_insecure_port(address)
    except RuntimeError as error:
        raise InvalidRequestError(f"cannot listen for gRPC on {address}") from error
    await server.start()
    log("listening for gRPC", address=f"{host}:{port}")
    try:
        yield
    finally:
        await service.drain()
        await server.stop(_SECONDS_TO_ANSWER_AFTER_DRAIN)


def _handlers(service: Service) -> list[grpc.GenericRpcHandler]:
    access = AccessPolicy(service.settings)

    def handler(role: Role, request_type: Message, answer: Streaming) -> grpc.RpcMethodHandler:
        return handler_of(service, access, role, request_type, answer)

    inference = {
        name: handler(role, getattr(service_pb2, f"{name}Request"), _answering(name, operation))
        for name, (role, operation) in _operations.items()
    }
    for name, answer in (("ModelInfer", one_reply(infer)), ("ModelStreamInfer", stream_infer)):
        inference[name] = handler(Role.INFERENCE, service_pb2.ModelInferRequest, answer)
    health = {
        name: handler(Role.PUBLIC, health_pb2.HealthCheckRequest, answer)
        for name, answer in (("Check", one_reply(_check_health)), ("Watch", _watch_health))
    }
    services = {_INFERENCE: inference, _HEALTH: health}
    return [grpc.method_handlers_generic_handler(*each) for each in services.items()]


def _answering(name: str, operation: Operation) -> Streaming:
    async def answer(call: Call, ticket: Ticket, request: Message) -> Message:
        document = await operation(call.service, request)
        return from_document(getattr(service_pb2, f"{name}Response"), document)

    return one_reply(answer)


def _options(settings: Settings) -> list[tuple[str, Any]]:
    stall_ms = int(settings.stall_seconds * 1000)
    options = {
        "so_reuseport": 0,  # or a second server would silently share the port
        "max_receive_message_length": settings.max_request_bytes,
        "max_metadata_size": settings.max_head_bytes,
        "absolute_max_metadata_size": settings.max_head_bytes,
        "max_allowed_incoming_connections": connections_for_each_port(settings),
        "max_connection_idle_ms": int(settings.keep_alive_seconds * 1000),
        "server_handshake_timeout_ms": stall_ms,
        "keepalive_time_ms": stall_ms,
        "keepalive_timeout_ms": stall_ms,
        "http2.ping_timeout_ms": stall_ms,
    }
    return [(f"grpc.{name}", min(value, _LARGEST_OPTION)) for name, value in options.items()]


def _credentials(settings: Settings) -> grpc.ServerCredentials | None:
    """Each connection gets the certificate as its files then are."""
    if not (certificate := settings.tls_cert):
        return None

    def read() -> grpc.ServerCertificateConfiguration:
        pair = (settings.tls_key or certificate).read_bytes(), certificate.read_bytes()
        clients = settings.tls_client_ca and settings.tls_client_ca.read_bytes()
        return grpc.ssl_server_certificate_configuration([pair], clients)

    return grpc.dynamic_ssl_server_credentials(read(), read, bool(settings.tls_client_ca))
