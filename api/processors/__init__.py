"""An operator's own Python, run before and after a method."""

from ...service.errors import InvalidRequestError
from ...service.pipelines import Processor, Request, images

__all__ = ["InvalidRequestError", "Processor", "Request", "images"]
