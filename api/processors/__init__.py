"""An operator's own Python, run before and after a method."""

from ...service.errors import InvalidRequestError
from ...service.pipelines import PerInstance, Processor, Request, Response, images

__all__ = ["InvalidRequestError", "PerInstance", "Processor", "Request", "Response", "images"]
