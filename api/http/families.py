"""A route family is one protocol's routes, grouped by who may call them, and its error format."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.routing import Match, compile_path
from starlette.types import Receive, Scope, Send

from ...service.errors import Failure
from .access import Role
from .errors import error_document
from .exchange import SCOPE_KEY, CurrentExchange, Exchange, Reply
from .late_routes import LateRouter

HotHandler = Callable[..., Awaitable[Reply]]  # takes the exchange, then the path's parameters
Describe = Callable[[], dict[str, Any]]  # gives arguments for `APIRoute`
ErrorFormat = Callable[[Failure, int], tuple[Any, int]]  # gives the JSON body and the status

_BEARER = HTTPBearer(auto_error=False)  # only for the OpenAPI document and its "Authorize" button


class HotRoute(APIRoute):
    """A route whose handler is called as plain ASGI, without FastAPI's work for each request."""

    def __init__(self, verb: str, path: str, handler: HotHandler, describe: Describe) -> None:
        self._initialize = partial(
            super().__init__, path, _undeclared, methods=[verb], name=handler.__name__
        )
        self._initialize()
        self._handler, self._describe = handler, describe

    def build(self) -> None:
        """Add what only the OpenAPI document needs."""
        if not self.openapi_extra:  # Apps share their routes.
            self._initialize(description=self._handler.__doc__, **self._describe())

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match = self.path_regex.match(scope["path"].removeprefix(scope.get("root_path", "")))
        if match is None or scope["type"] != "http":
            return Match.NONE, {}
        kind = Match.FULL if scope["method"] in (self.methods or ()) else Match.PARTIAL
        return kind, {"route": self, "path_params": match.groupdict()}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in (self.methods or ()):
            raise HTTPException(405, headers={"Allow": ", ".join(self.methods or ())})
        exchange: Exchange = scope[SCOPE_KEY]
        exchange.authorize(Role.INFERENCE)
        reply = await self._handler(exchange, *scope["path_params"].values())
        exchange.ticket.take_for_reply(len(reply.body))
        await exchange.keep_in_step()
        await exchange.finish(reply)


async def _undeclared() -> Response:
    """FastAPI reads a route's parameters from this. A hot route lists its own."""
    raise NotImplementedError


def native_error(failure: Failure, status: int) -> tuple[Any, int]:
    return {"error": error_document(failure)}, status


class RouteFamily:
    """Declare each route on `public`, `inference` or `management`, or with `hot`."""

    _router_class = APIRouter

    def __init__(
        self,
        tag: str,
        prefixes: tuple[str, ...] = (),
        error_format: ErrorFormat = native_error,
        error_model: type[BaseModel] | None = None,
    ) -> None:
        self.prefixes = prefixes  # Errors under these paths take this family's format.
        self.error_format = error_format
        self.hot_routes: list[HotRoute] = []
        self.public, self.inference, self.management = self.routers = [
            self._router_class(tags=[tag], dependencies=_checks(role)) for role in Role
        ]
        if error_model:
            for router in (self.inference, self.management):
                router.responses["default"] = {"model": error_model, "description": "An error"}

    def hot(
        self,
        verb: str,
        path: str,
        *,
        body: type[BaseModel | msgspec.Struct] | None = None,
        parameters: list[dict[str, Any]] | None = None,
        **documentation: Any,
    ) -> Callable[[HotHandler], HotHandler]:
        """An inference route whose handler reads the request by itself.

        `parameters` describes the query and headers. The rest is as for `APIRouter.api_route`.
        """

        def describe() -> dict[str, Any]:
            in_path = [parameter(name, "path", "string") for name in compile_path(path)[2]]
            extra = request_body(body) if body else {}
            return documentation | {
                "tags": self.inference.tags,
                "dependencies": [Depends(_BEARER)],
                "responses": self.inference.responses,
                "openapi_extra": {"parameters": in_path + (parameters or []), **extra},
            }

        def declare(handler: HotHandler) -> HotHandler:
            self.hot_routes.append(HotRoute(verb, path, handler, describe))
            return handler

        return declare


class OwnFamily(RouteFamily):
    """One of the server's own. A user's routes are built at once, so that a mistake shows then."""

    _router_class = LateRouter


def parameter(name: str, place: str, type_: str, description: str = "") -> dict[str, Any]:
    """A parameter in the OpenAPI document's terms."""
    fields = {"name": name, "in": place, "required": place == "path", "schema": {"type": type_}}
    return fields | {"description": description}


def request_body(model: type[BaseModel | msgspec.Struct]) -> dict[str, Any]:
    """Documents a body that the route reads through its exchange."""
    if issubclass(model, BaseModel):
        schema = model.model_json_schema()
    else:
        schema = msgspec.json.schema_components([model])[1][model.__name__]
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


def _checks(role: Role) -> list[Any]:
    async def authorize(exchange: CurrentExchange) -> None:
        exchange.authorize(role)

    return [] if role is Role.PUBLIC else [Depends(authorize), Depends(_BEARER)]
