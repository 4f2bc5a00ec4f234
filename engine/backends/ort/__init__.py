"""The ONNX Runtime backend, for groups dominated by convolutions and large matrix products."""

from .backend import OrtBackend

__all__ = ["OrtBackend"]
