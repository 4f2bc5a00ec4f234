"""An operator's own Python, run before and after a method."""

from .base import Processor, Request

__all__ = ["Processor", "Request"]
