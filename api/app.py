"""Puts the service and every protocol together."""

from collections.abc import Mapping, Sequence

from ..service import Service, Settings
from ..service.pipelines import Processor
from . import console
from .http.app import App, Startup
from .http.families import RouteFamily
from .http.processing import ProcessorHost
from .native import FAMILIES
from .native import processors as processor_routes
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
    first request, to register modules. `processors` are keyed by `MODULE/METHOD`, or by `MODULE`
    for its `forward`. `families` are more routes, behind the same gate.
    """
    service = Service(settings)
    host = ProcessorHost(processors or {})
    adapters = [
        triton_routes.family,
        processor_routes.create_family(host),
        inference.create_family(host),
        management.family,
    ]
    return App(service, [*families, *FAMILIES, *adapters, console.family], on_start, host)
