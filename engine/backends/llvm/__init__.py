"""Compiles fusion groups to machine code through llvmlite. docs/llvm.md describes the layers."""

from ...prims.computation import Computation
from ...prims.term import Term
from ..protocol import CompiledGroup, Lowered, Script


class LlvmBackend:
    """Each method imports its part of the compiler, so that a first answer waits for none."""

    name = "llvm"

    def __init__(self, precision: str | None = None) -> None:
        self.precision = precision

    def refusal(self, term: Term) -> str | None:
        from .translation import refusal_of

        return refusal_of(term)

    def lower(self, computation: Computation) -> Lowered:
        from .lowering import lower

        return lower(computation, self.precision)

    def check_script(self, script: Script) -> None:
        from .script import check_script

        check_script(script)

    def compile_script(self, script: Script) -> CompiledGroup:
        from .script import compile_script

        return compile_script(script)
