"""Shared memory, traces and log settings: their state can be read, and a change is refused."""

from collections.abc import Mapping
from typing import Any, NoReturn

from ...engine.errors import NotFoundError
from ...service import Service
from ...service.errors import InvalidRequestError

_LOG_LEVELS = ["debug", "info", "warning", "error"]


def regions(name: str) -> list[Any]:
    """Clients look for regions, and clear them, whether they use any or not."""
    if name:
        raise NotFoundError(f"no shared memory region is named {name!r}")
    return []


def register_region() -> NoReturn:
    raise InvalidRequestError("shared memory is not served: send the tensors in the request")


def trace_settings(service: Service, model: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    if model:
        service.entry(model)
    advice = "for traces, start the server with OTEL_EXPORTER_OTLP_ENDPOINT"
    return _unchanged({"trace_level": ["OFF"]}, changes, advice)


def log_settings(service: Service, changes: Mapping[str, Any]) -> dict[str, Any]:
    shown = _LOG_LEVELS[_LOG_LEVELS.index(service.settings.log_level) :]
    settings = {
        "log_file": "",
        **{f"log_{level}": level in shown for level in ("info", "warning", "error")},
        "log_verbose_level": int("debug" in shown),
        "log_format": "ISO8601",
    }
    return _unchanged(settings, changes, "start the server with --log-level")


def _unchanged(settings: dict[str, Any], changes: Mapping[str, Any], advice: str) -> dict[str, Any]:
    """None asks for a setting's default."""
    for name, value in changes.items():
        if value is not None and value != settings.get(name):
            raise InvalidRequestError(f"the setting {name!r} cannot be changed; {advice}")
    return settings
