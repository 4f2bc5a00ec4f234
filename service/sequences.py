"""Sequences: sessions that a caller names, and opens and closes by flags on its requests."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from ..engine.errors import NotFoundError
from .admission import Ticket
from .errors import InvalidRequestError
from .facade import Service
from .sessions import Session
from .versions import Version


@dataclass(frozen=True)
class SequenceStep:
    id: int | str
    starts: bool | None = None  # None: if the sequence is not open
    ends: bool = False
    idle_seconds: float | None = None


@asynccontextmanager
async def in_sequence(
    service: Service, ticket: Ticket, version: Version, step: SequenceStep
) -> AsyncIterator[Session]:
    """Waits for the request's turn. A step that fails does not end its sequence."""
    record, session = version.record, None
    session_id = version.session_of_sequence(step.id)
    async with ticket.place(record.module, session_id):
        if not step.starts:
            with suppress(NotFoundError):
                session = service.session(session_id)
        if session is None:
            await service.claim_sequence(version, step.id, step.starts)
        if session is None and step.starts is False:
            raise InvalidRequestError(
                f"the sequence {step.id!r} has not begun, or has ended or expired: "
                "its first request must set the START flag, sequence_start"
            )
        session = session or await service.open_session(
            record.module, record.number, session_id=session_id, idle_seconds=step.idle_seconds
        )
        yield session
        if step.ends:
            await service.close_session(session_id)
