"""From an archive or source text to a module."""

from functools import partial
from typing import Any

from ..backends import backend_for
from ..errors import RunTimeoutError
from ..frontend import ArchiveSource, compile_source_text, read_archive
from ..ir import Function
from ..ir.types import ANY
from ..limits import LoadClock
from .code import PlainLinker
from .executor import Toolchain
from .module import Module
from .program import Program
from .run import run_to_completion


def load(
    source: ArchiveSource,
    device: str = "cpu",
    *,
    mmap: bool | None = None,
    precision: str | None = None,
) -> Module:
    """Load what `torch.jit.save` or `torch.export.save` wrote: a path, bytes or a binary file.

    `mmap` maps weights instead of reading them; by default only from a file that is read-only.
    `precision` trades accuracy for speed: "int8" on the CPU, "float16" on a GPU.
    """
    toolchain = Toolchain(backend_for(device, precision))
    archive = read_archive(source, mmap, call=partial(_run_initialiser, LoadClock()))
    return Module(Program(archive.root, toolchain), None, archive.extra_files, archive.version)


def compile_source(text: str, device: str = "cpu") -> Module:
    """Compile TorchScript source. Each `def` becomes a method."""
    toolchain = Toolchain(backend_for(device))
    root = compile_source_text(text, call=partial(_run_initialiser, LoadClock()))
    program = Program(root, toolchain)
    for error in program.compile_errors.values():
        raise error
    return Module(program)


def _run_initialiser(clock: LoadClock, function: Function, inputs: list[Any]) -> Any:
    with clock.step() as seconds_left:
        try:
            return run_to_completion(PlainLinker().callee(function), inputs, ANY, seconds_left)
        except RunTimeoutError:
            raise clock.overrun() from None
