"""An operator's own Python, run before and after a method."""

from ...service.errors import InvalidRequestError
from .base import Processor, Request

__all__ = ["InvalidRequestError", "Processor", "Request"]
