"""Steps around and between methods."""

from .envelopes import PerInstance
from .processor import Processor, Request, Response

__all__ = ["PerInstance", "Processor", "Request", "Response"]
