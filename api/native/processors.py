"""The routes that call a method through its processor."""

from ...service.errors import InvalidRequestError
from ...service.pipelines.host import Processors
from ..http import processing
from ..http.exchange import Exchange, Reply
from ..http.families import OwnFamily, parameter
from .methods import METHOD
from .models import ErrorReply, FutureReply
from .runs import IDEMPOTENCY_KEY, accepted, version_in_query

family = OwnFamily("processors", error_model=ErrorReply)

_SESSION = parameter("session", "query", "string", "The session to run in.")
_QUERY = [
    parameter("version", "query", "integer", "The version, if not the default."),
    parameter("priority", "query", "integer", "1 is the most urgent; 0 is the default."),
]


@family.hot("POST", f"{METHOD}/process", parameters=[_SESSION, *_QUERY])
@family.hot("PUT", f"{METHOD}/process", include_in_schema=False)  # what `curl -T` sends
async def process(exchange: Exchange, name: str, method: str) -> Reply:
    """Run a method through its processor, which defines the body, and the reply or the stream."""
    session, version = exchange.query.get("session"), version_in_query(exchange)
    with await exchange.service.resolve(name, method, version, session) as target:
        processor = Processors.of(exchange.service).require(target)
        return await processing.answer(exchange, processor, target, session)


@family.hot(
    "POST",
    f"{METHOD}/process-async",
    parameters=[*_QUERY, IDEMPOTENCY_KEY],
    response_model=FutureReply,
    status_code=202,
)
async def process_async(exchange: Exchange, name: str, method: str) -> Reply:
    """Accept a request to a processor as a future. It is on disk when the reply comes."""
    service, ticket = exchange.service, exchange.ticket
    with await service.resolve(name, method, version_in_query(exchange)) as target:
        ticket.target = target
        if "session" in exchange.query:
            raise InvalidRequestError("a processor's future cannot run in a session; use process")
        message = await processing.read_message(exchange)
        key = exchange.header("idempotency-key") or None
        future = await Processors.of(service).submit(target, message, key, ticket.priority)
    return await accepted(exchange, future)
