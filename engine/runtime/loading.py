"""From an archive or source text to a module."""

from functools import partial
from typing import Any, Literal

from ..backends import backend_for
from ..errors import ArgumentError, RunTimeoutError
from ..frontend import ArchiveSource, compile_source_text, read_archive
from ..garbage import collecting_rarely
from ..ir import Function
from ..ir.types import ANY
from ..limits import LoadClock
from .code import PlainLinker
from .executor import Toolchain
from .instance import Instance, Origin
from .kept_graphs import Provenance
from .module import Module
from .program import Program
from .run import run_to_completion
from .torch_tensors import import_torch


@collecting_rarely()
def load(
    source: ArchiveSource,
    device: str = "cpu",
    *,
    mmap: bool | None = None,
    precision: str | None = None,
    tensors: Literal["numpy", "torch"] = "numpy",
    map_location: Any = None,
    _extra_files: dict[str, Any] | None = None,
) -> Module:
    """Load what `torch.jit.save` or `torch.export.save` wrote: a path, bytes or a binary file.

    `mmap` maps weights instead of reading them; by default only from a file that is read-only.
    `precision` trades accuracy for speed: "int8" or "bfloat16" on the CPU, "float16" on a GPU.
    `tensors` is the kind that methods return. The last two are as for `torch.jit.load`.
    """
    if tensors not in ("numpy", "torch"):
        raise ArgumentError(f"tensors must be 'numpy' or 'torch', not {tensors!r}")
    if tensors == "torch":
        import_torch()
    device = str(map_location or device or "cpu").replace("cpu:0", "cpu")
    toolchain = Toolchain(backend_for(device, precision))
    archive = read_archive(source, mmap, call=partial(_run_initialiser, LoadClock()))
    if _extra_files:
        _extra_files |= {
            name: data for name, data in archive.extra_files.items() if name in _extra_files
        }
    contents: Any = archive.contents  # Unpickled, it is bytes.
    origin = Origin(
        partial(load, contents, device, precision=precision, tensors=tensors),
        device,
        tensors == "torch",
        archive.extra_files,
        archive.version,
        archive.examples,
    )
    return Module(Instance(Program(archive.root, toolchain, (), Provenance(archive)), origin))


def compile_source(text: str, device: str = "cpu") -> Module:
    """Compile TorchScript source. Each `def` becomes a method."""
    toolchain = Toolchain(backend_for(device))
    root = compile_source_text(text, call=partial(_run_initialiser, LoadClock()))
    program = Program(root, toolchain)
    for error in program.compile_errors.values():
        raise error
    return Module(Instance(program, Origin(partial(compile_source, text, device), device)))


def _run_initialiser(clock: LoadClock, function: Function, inputs: list[Any]) -> Any:
    with clock.step() as seconds_left:
        try:
            return run_to_completion(PlainLinker().callee(function), inputs, ANY, seconds_left)
        except RunTimeoutError:
            raise clock.overrun() from None
