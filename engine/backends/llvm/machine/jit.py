"""Turns LLVM text into machine code. Only this file loads llvmlite, on first use."""

import os
import platform
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from blake3 import blake3

from ....cache import disk_cache, key_of
from ....errors import ArgumentError
from ....forking import llvm_lock
from .functions import Function, Module

# What `JITSERVE_CPU` may name on x86, each with all that it implies for the choice of code.
_LESSER_CPUS = {
    "x86-64": (),
    "x86-64-v2": ("ssse3",),
    "x86-64-v3": ("ssse3", "avx", "avx2", "f16c"),
    "x86-64-v4": ("ssse3", "avx", "avx2", "f16c", "avx512f", "avx512bw"),
}


class Processor(NamedTuple):
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_arm(self) -> bool:
        return platform.machine().lower() in ("aarch64", "arm64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def native_vector_bytes(self) -> int:
        """What its arithmetic takes at once. Zen 4 runs a whole vector as two halves."""
        return 32 if self.name == "znver4" else self.vector_bytes

    @property
    def vector_registers(self) -> int:
        return 32 if self.has("avx512f") or self.is_arm else 16

    @property
    def is_intel_with_vnni(self) -> bool:
        """Its two vector ports do all the arithmetic, where AMD's add beside their multipliers."""
        return self.has("avx512vnni") and not self.name.startswith("znver")

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.is_arm


@cache
def _llvm() -> Any:
    with llvm_lock:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.initialize_native_asmparser()
        return binding


@cache
def host() -> Processor:
    """This CPU, or the lesser one that `JITSERVE_CPU` names."""
    with llvm_lock:
        try:
            features = _llvm().get_host_cpu_features().flatten()
        except RuntimeError:  # some systems do not tell, and the CPU's name then implies them
            features = ""
        own = Processor(_llvm().get_host_cpu_name(), features)
    name = os.environ.get("JITSERVE_CPU")
    if not name:
        return own
    runnable = [cpu for cpu, needs in _LESSER_CPUS.items() if all(map(own.has, ("sse2", *needs)))]
    if name not in runnable:
        raise ArgumentError(f"JITSERVE_CPU is {name!r}, but this machine runs only {runnable}")
    return Processor(name, ",".join(f"+{feature}" for feature in _LESSER_CPUS[name]))


def _target_machine() -> Any:
    family, processor = _llvm().Target.from_default_triple(), host()
    return family.create_target_machine(processor.name, processor.features, opt=2, jit=True)


@dataclass(frozen=True)
class ObjectCode:
    contents: bytes
    imports: Mapping[str, Callable[[], int]]  # how to find the address of each symbol that it needs


def target() -> tuple[Any, ...]:
    """All that decides the machine code for a text."""
    return host(), _llvm().get_default_triple(), _llvm().llvm_version_info


_in_use: weakref.WeakValueDictionary[Any, ObjectCode] = weakref.WeakValueDictionary()


def compile_module(module: Module) -> ObjectCode:
    """The text holds no weights, so one compilation serves like layers, and a retrained model."""
    text = module.text
    key = target(), blake3(text.encode()).hexdigest()
    if (code := _in_use.get(key)) is None:
        disk = disk_cache()
        contents = disk.load(key_of("code", key)) if disk else None
        if contents is None:
            contents = _object_code(text)
            if disk:
                disk.save(key_of("code", key), contents)
        code = _in_use[key] = ObjectCode(contents, module.imports)
    return code


def _object_code(text: str) -> bytes:
    """It compiles in a context of its own, since a context never forgets a constant."""
    llvm = _llvm()
    with (
        llvm_lock,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as parsed,
        _target_machine() as machine,
    ):
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        return bytes(machine.emit_object(parsed))


class MachineCode:
    """Object code in executable memory, which is freed with this object."""

    def __init__(self, code: ObjectCode) -> None:
        self._code, llvm = code, _llvm()
        with llvm_lock:
            for name, find in code.imports.items():
                if name not in _linked:
                    _linked[name] = find()
                    llvm.add_symbol(name, _linked[name])
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.contents))
            self._engine.finalize_object()
        weakref.finalize(self, _close, self._engine).atexit = False

    def address_of(self, name: str) -> int:
        with llvm_lock:
            return int(self._engine.get_function_address(name))


def _close(engine: Any) -> None:
    with llvm_lock:
        engine.close()


_linked: dict[str, int] = {}
_routines: list[MachineCode] = []


def install_routine(write: Callable[[Module], Function]) -> int:
    """The address of a function that all groups share, and that lives as long as the process."""
    module = Module()
    name = module.define(write(module))
    _routines.append(MachineCode(compile_module(module)))
    return _routines[-1].address_of(name)
