"""The application: a FastAPI app whose requests all pass through the gate."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ...service import Service
from .docs import add_docs
from .families import RouteFamily
from .gate import Gate
from .late_routes import LateRouter

Startup = Callable[[Service], Awaitable[object]]
Companion = Callable[[Service], AbstractAsyncContextManager[object]]  # open while the app is

# FastAPI can export traces, request bodies and exceptions to an address in the environment.
_NO_TELEMETRY: Any = dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False)


class App(FastAPI):
    def __init__(
        self,
        service: Service,
        families: Sequence[RouteFamily],
        on_start: Startup | None,
        companions: Sequence[Companion] = (),
    ) -> None:
        super().__init__(
            title="jitserve",
            summary="Runs TorchScript without torch.",
            lifespan=self.lifespan,
            docs_url=None,
            redoc_url=None,
            telemetry=_NO_TELEMETRY,
            exception_handlers=dict.fromkeys(
                (HTTPException, RequestValidationError), _leave_to_gate
            ),
        )
        self.service = service
        self._companions = companions
        self.gate = Gate(service, families)
        self.add_middleware(self.gate.before)
        self._on_start = on_start
        self._opened: AsyncExitStack | None = None
        self._starting = asyncio.Lock()
        hot_routes = [route for family in families for route in family.hot_routes]
        routers = [router for family in families for router in family.routers]
        self.router.routes[:0] = hot_routes
        add_docs(self)
        for router in routers:
            self.include_router(router)
        self._unbuilt = hot_routes + [each for each in routers if isinstance(each, LateRouter)]

    def build_routes(self) -> None:
        while self._unbuilt:
            self._unbuilt.pop().build()

    def openapi(self) -> dict[str, Any]:
        self.build_routes()
        return super().openapi()

    @asynccontextmanager
    async def lifespan(self, _: FastAPI | None = None) -> AsyncIterator[None]:
        """Opens the service, and drains it at the end. Give it to an app that mounts this one."""
        opened = await self._start()
        try:
            yield
        finally:
            await opened.aclose()
            self._opened = None

    def build_middleware_stack(self) -> ASGIApp:
        """Around the gate alone, FastAPI's outer layers would have nothing left to do."""
        stack = super().build_middleware_stack()
        return stack if len(self.user_middleware) > 1 else self.gate.answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._opened is None and scope["type"] == "http":
            await self._start()  # Starlette runs no lifespan for a mounted app.
        await super().__call__(scope, receive, send)

    async def _start(self) -> AsyncExitStack:
        async with self._starting, AsyncExitStack() as opening:
            if self._opened is None:
                self.service.admission.is_starting = True
                await opening.enter_async_context(self.service)
                if self._on_start:
                    await self._on_start(self.service)
                for companion in self._companions:
                    await opening.enter_async_context(companion(self.service))
                self._opened = opening.pop_all()
                self.service.admission.is_starting = False
            return self._opened


async def _leave_to_gate(request: Request, error: Exception) -> NoReturn:
    scope = request.scope
    if isinstance(error, HTTPException) and error.status_code == 404 and "route" not in scope:
        has_slash = b"%2f" in (scope.get("raw_path") or b"").lower()
        hint = "a name cannot hold '/'" if has_slash else "/docs lists the routes"
        raise HTTPException(404, f"no route has the path {scope['path']!r}; {hint}")
    raise error
