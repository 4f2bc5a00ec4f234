"""A route family is one protocol's routes, grouped by who may call them, and its error format."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.routing import compile_path

from ...service.errors import Failure
from .access import Role
from .errors import error_document
from .exchange import CurrentExchange, Reply

HotHandler = Callable[..., Awaitable[Reply]]  # takes the exchange, then the path's parameters
ErrorFormat = Callable[[Failure, int], tuple[Any, int]]  # gives the JSON body and the status

_BEARER = HTTPBearer(auto_error=False)  # only for the OpenAPI document and its "Authorize" button


@dataclass(frozen=True)
class HotRoute:
    verb: str
    pattern: re.Pattern[str]
    handler: HotHandler


def native_error(failure: Failure, status: int) -> tuple[Any, int]:
    return {"error": error_document(failure)}, status


class RouteFamily:
    """Declare each route on `public`, `inference` or `management`, or with `hot`."""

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
            APIRouter(tags=[tag], dependencies=_checks(role)) for role in Role
        ]
        if error_model:
            for router in (self.inference, self.management):
                router.responses["default"] = {"model": error_model, "description": "An error"}

    def hot(
        self,
        verb: str,
        path: str,
        *,
        body: type[BaseModel] | None = None,
        parameters: list[dict[str, Any]] | None = None,
        **documentation: Any,
    ) -> Callable[[HotHandler], HotHandler]:
        """An inference route that skips FastAPI for each request, but is in its OpenAPI document.

        `parameters` describes the query and headers. The rest is as for `APIRouter.api_route`.
        """
        pattern, _, names = compile_path(path)
        in_path = [parameter(name, "path", "string") for name in names]
        extra = {"parameters": in_path + (parameters or []), **(request_body(body) if body else {})}

        def declare(handler: HotHandler) -> HotHandler:
            async def endpoint(request: Request, exchange: CurrentExchange) -> Response:
                return (await handler(exchange, *request.path_params.values())).as_response()

            self.hot_routes.append(HotRoute(verb, pattern, handler))
            self.inference.add_api_route(
                path,
                endpoint,
                methods=[verb],
                name=handler.__name__,
                description=handler.__doc__,
                openapi_extra=extra,
                **documentation,
            )
            return handler

        return declare


def parameter(name: str, place: str, type_: str, description: str = "") -> dict[str, Any]:
    """A parameter in the OpenAPI document's terms."""
    fields = {"name": name, "in": place, "required": place == "path", "schema": {"type": type_}}
    return fields | {"description": description}


def request_body(model: type[BaseModel]) -> dict[str, Any]:
    """Documents a body that the route reads through its exchange."""
    return {"requestBody": {"content": {"application/json": {"schema": model.model_json_schema()}}}}


def _checks(role: Role) -> list[Any]:
    async def authorize(exchange: CurrentExchange) -> None:
        exchange.authorize(role)

    return [] if role is Role.PUBLIC else [Depends(authorize), Depends(_BEARER)]
