"""From an archive or source text to a module."""

from typing import Any

from ..backends import available
from ..frontend import ArchiveSource, compile_source_text, read_archive
from ..ir import Function
from ..ir.types import ANY
from .code import PlainLinker
from .executor import Toolchain
from .module import Module
from .program import Program
from .run import run_to_completion

_LONGEST_INITIALISER_SECONDS = 60.0


def load(
    source: ArchiveSource,
    device: str = "cpu",
    *,
    mmap: bool | None = None,
    precision: str | None = None,
) -> Module:
    """Load what `torch.jit.save` wrote, from a path, bytes or a binary file.

    `mmap` maps weights instead of reading them; by default only from a file that is read-only.
    `precision` trades accuracy for speed: "int8" on the CPU, "float16" on a GPU.
    """
    toolchain = Toolchain(available(device, precision))
    archive = read_archive(source, mmap, call=_run_initialiser)
    return Module(Program(archive.root, toolchain), None, archive.extra_files, archive.version)


def compile_source(text: str, device: str = "cpu") -> Module:
    """Compile TorchScript source. Each `def` becomes a method."""
    toolchain = Toolchain(available(device))
    program = Program(compile_source_text(text, call=_run_initialiser), toolchain)
    for error in program.compile_errors.values():
        raise error
    return Module(program)


def _run_initialiser(function: Function, inputs: list[Any]) -> Any:
    callee = PlainLinker().callee(function)
    return run_to_completion(callee, inputs, ANY, _LONGEST_INITIALISER_SECONDS)
