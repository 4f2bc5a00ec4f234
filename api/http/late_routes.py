"""Routes that are built when a request first comes near them, and so do not delay the start."""

import threading
from typing import Any

from fastapi import APIRouter
from starlette.routing import Match
from starlette.types import Scope


class LateRouter(APIRouter):
    """FastAPI takes a millisecond or two to analyse an endpoint, and most are seldom called."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._unbuilt: list[tuple[str, Any, dict[str, Any]]] = []
        self._building = threading.Lock()  # Apps on several threads may share a router.

    def add_api_route(self, path: str, endpoint: Any, **options: Any) -> None:
        self._unbuilt.append((path, endpoint, options))

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if any(path.partition("{")[0] in scope["path"] for path, _, _ in self._unbuilt):
            self.build()
        return super().matches(scope)

    def build(self) -> None:
        with self._building:
            for path, endpoint, options in self._unbuilt:
                super().add_api_route(path, endpoint, **options)
            self._unbuilt = []
