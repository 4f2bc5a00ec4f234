"""Compiles fusion groups to machine code through llvmlite. docs/llvm.md describes the layers."""

from .backend import LlvmBackend

__all__ = ["LlvmBackend"]
