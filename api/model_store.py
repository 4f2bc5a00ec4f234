"""Serving models from the operator's disk, for an app that is built with `create_app`."""

from ..service.repository.paths import serve_path

__all__ = ["serve_path"]
