"""Turns LLVM text into machine code for this CPU. Only this file loads llvmlite, on first use."""

import platform
from functools import cache
from typing import Any, NamedTuple

from .functions import Function, Module


class Processor(NamedTuple):
    name: str
    features: str
    vector_bytes: int
    vector_registers: int


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def host() -> Processor:
    llvm = _llvm()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems do not tell, and the CPU's name then implies them
        features = ""
    enabled = features.split(",")
    if "+avx512f" in enabled:
        vectors = 64, 32
    elif "+avx" in enabled:
        vectors = 32, 16
    else:
        vectors = 16, 32 if platform.machine().lower() in ("aarch64", "arm64") else 16
    return Processor(llvm.get_host_cpu_name(), features, *vectors)


def _target_machine() -> Any:
    target, processor = _llvm().Target.from_default_triple(), host()
    return target.create_target_machine(processor.name, processor.features, opt=2, jit=True)


def _object_code(module: Module) -> bytes:
    """Compiles in a context of its own, since a context never forgets a constant."""
    llvm = _llvm()
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(module.text, context) as parsed,
        _target_machine() as machine,
    ):
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        return bytes(machine.emit_object(parsed))


class MachineCode:
    """A module in executable memory, which is freed with this object."""

    def __init__(self, module: Module) -> None:
        llvm = _llvm()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code(module)))
        self._engine.finalize_object()

    def address_of(self, name: str) -> int:
        return int(self._engine.get_function_address(name))


_routines: list[MachineCode] = []


def install_routine(function: Function, module: Module | None = None) -> int:
    """The address of a function that all groups share, and that lives as long as the process."""
    module = module or Module()
    name = module.define(function)
    code = MachineCode(module)
    _routines.append(code)
    return code.address_of(name)
