"""The HTTP server, its client and the command line."""

import sys
from typing import TYPE_CHECKING, Any

from .moved import MovedModules

if TYPE_CHECKING:
    from .app import create_app

__all__ = ["create_app"]

sys.meta_path.append(MovedModules())


def __getattr__(name: str) -> Any:
    """Imports the server on first use, so that the client needs neither FastAPI nor the engine."""
    if name != "create_app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .app import create_app

    return create_app
