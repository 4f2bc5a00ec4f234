"""The route that calls a method through its processor."""

from ...engine.errors import NotFoundError
from ..http.exchange import Exchange, Reply
from ..http.families import RouteFamily, parameter
from ..http.processing import ProcessorHost
from .methods import METHOD
from .models import ErrorReply
from .runs import version_in_query

_QUERY = [
    parameter("session", "query", "string", "The session to run in."),
    parameter("version", "query", "integer", "The version, if not the default."),
]


def create_family(host: ProcessorHost) -> RouteFamily:
    family = RouteFamily("processors", error_model=ErrorReply)

    @family.hot("POST", f"{METHOD}/process", parameters=_QUERY)
    @family.hot("PUT", f"{METHOD}/process", include_in_schema=False)  # what `curl -T` sends
    async def process(exchange: Exchange, name: str, method: str) -> Reply:
        """Run a method between its processor's two halves, which define the body and the reply."""
        session, version = exchange.query.get("session"), version_in_query(exchange)
        with await exchange.service.resolve(name, method, version, session) as target:
            processor = host.attached_to(name).get(method)
            if processor is None:
                raise NotFoundError(f"{name}/{method} has no processor; see --processor")
            return await host.answer(exchange, processor, target, session)

    return family
