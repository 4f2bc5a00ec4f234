"""Compiles TorchScript, as archives hold it and as people type it, from Python's `ast` to IR."""

# Importing these fills the emitter's tables of rules.
from . import builtins, comprehensions, loops, special_forms, unreachable  # noqa: F401
from .annotations import Annotations
from .classes import decorators_of, define
from .functions import define_function, evaluate
from .names import builtin_named, resolve_global
from .symbols import Caller, Known, Program, Symbol
from .syntax import SourceFile, dotted_name

__all__ = [
    "Annotations",
    "Caller",
    "Known",
    "Program",
    "SourceFile",
    "Symbol",
    "builtin_named",
    "decorators_of",
    "define",
    "define_function",
    "dotted_name",
    "evaluate",
    "resolve_global",
]
