"""Clients of a jitserve server. They import neither FastAPI nor the engine."""

from .asynchronous import AsyncClient, AsyncFuture, AsyncMethod, AsyncSession
from .errors import (
    AccessError,
    ArgumentError,
    CancelledError,
    ClientError,
    DeadlineError,
    ExecutionError,
    NotFoundError,
    OverloadedError,
    RequestError,
    ServerError,
    TransportError,
)
from .synchronous import Client, Future, Method, Session

__all__ = [
    "AccessError",
    "ArgumentError",
    "AsyncClient",
    "AsyncFuture",
    "AsyncMethod",
    "AsyncSession",
    "CancelledError",
    "Client",
    "ClientError",
    "DeadlineError",
    "ExecutionError",
    "Future",
    "Method",
    "NotFoundError",
    "OverloadedError",
    "RequestError",
    "ServerError",
    "Session",
    "TransportError",
]
