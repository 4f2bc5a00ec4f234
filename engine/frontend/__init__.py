"""Turns archives and TorchScript source into module objects whose methods are graphs."""

from .archive.container import ArchiveSource
from .archive.reader import Archive, read_archive
from .source_text import compile_source_text

__all__ = ["Archive", "ArchiveSource", "compile_source_text", "read_archive"]
