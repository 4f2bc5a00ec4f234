"""Health checks and metrics."""

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from ..http.exchange import CurrentExchange
from ..http.families import OwnFamily
from .models import ErrorReply, Health

family = OwnFamily("operations", error_model=ErrorReply)


@family.public.head("/healthz", include_in_schema=False)
@family.public.get("/healthz")
async def health() -> Health:
    """The process answers."""
    return Health(status="ok")


@family.public.head("/readyz", include_in_schema=False)
@family.public.get("/readyz", responses={503: {"model": Health}})
async def readiness(exchange: CurrentExchange, response: Response) -> Health:
    """The stored modules have loaded, and the server is not shutting down."""
    if exchange.service.is_ready:
        return Health(status="ready")
    response.status_code = 503
    return Health(status="not ready")


@family.inference.get("/metrics", response_class=PlainTextResponse)
async def metrics(exchange: CurrentExchange, request: Request) -> Response:
    """Prometheus's text format."""
    text = await exchange.service.metrics(request.app.gate.responses)
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
