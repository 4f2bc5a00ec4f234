"""Steps around and between methods."""

from .processor import Processor, Request

__all__ = ["Processor", "Request"]
