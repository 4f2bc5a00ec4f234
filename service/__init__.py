"""Serving without a protocol: versions, stored futures, sessions, scheduling and metrics."""

from .facade import Service
from .options import ModuleOptions
from .registry import Registration
from .settings import Settings

__all__ = ["ModuleOptions", "Registration", "Service", "Settings"]
