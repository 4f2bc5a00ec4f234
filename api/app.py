"""Puts the service and every protocol together."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from ..service import Service, Settings
from ..service.extras import needs_extra
from ..service.pipelines import Processor
from ..service.pipelines.host import Processors
from . import console
from .http.app import App, Startup
from .http.families import RouteFamily
from .native import FAMILIES
from .torchserve import inference, management
from .triton import routes as triton_routes


def create_app(
    settings: Settings | None = None,
    *,
    on_start: Startup | None = None,
    processors: Mapping[str, Processor] | None = None,
    families: Sequence[RouteFamily] = (),
) -> App:
    """The server as an ASGI app, to run by itself or to mount in another.

    `settings` come from the environment by default. `on_start` gets the open service before the
    first request, to register modules. `processors` are keyed by `MODULE[:VERSION][/METHOD]`.
    `families` are more routes, behind the same gate.
    """
    app = assemble_app(settings, on_start, processors or {}, families)
    app.build_routes()  # Its caller may look at them.
    return app


def assemble_app(
    settings: Settings | None,
    on_start: Startup | None,
    processors: Mapping[str, Processor],
    families: Sequence[RouteFamily] = (),
) -> App:
    """As `create_app`, but most routes are left to be built when they are first asked for."""
    service = Service(settings)
    for address, processor in processors.items():
        Processors.of(service).add(address, processor)
    adapters = [triton_routes.family, inference.family, management.family]
    companions = [] if service.settings.grpc_port is None else [_grpc_server]
    return App(service, [*families, *FAMILIES, *adapters, console.family], on_start, companions)


def _grpc_server(service: Service) -> AbstractAsyncContextManager[None]:
    with needs_extra("grpc"):
        from .triton.grpc_server import serving
    return serving(service)
