"""Opening and closing sessions."""

from ..http.exchange import CurrentExchange
from ..http.families import OwnFamily, request_body
from .models import ErrorReply, SessionReply, SessionRequest
from .modules import MODULE

family = OwnFamily("sessions", error_model=ErrorReply)


@family.inference.post(
    f"{MODULE}/sessions", status_code=201, openapi_extra=request_body(SessionRequest)
)
async def open_session(exchange: CurrentExchange, name: str) -> SessionReply:
    """Open a private copy of the module's state. A run names it as `session`."""
    request = SessionRequest.model_validate(await exchange.document())
    session = await exchange.service.open_session(
        name, request.version, idle_seconds=request.idle_seconds
    )
    version = session.version.record.number
    return SessionReply(
        id=session.id, module=name, version=version, idle_seconds=session.idle_seconds
    )


@family.inference.delete("/v1/sessions/{session_id}", status_code=204)
async def close_session(exchange: CurrentExchange, session_id: str) -> None:
    """Close a session. Its accepted calls still run."""
    await exchange.service.close_session(session_id)
