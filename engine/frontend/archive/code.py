"""An archive's classes and functions, each defined when it is first named."""

import ast
import re
from typing import Any

from ...errors import ArchiveError
from ...ir.type_parser import find_native_class
from ...ir.types import TENSOR, Type
from ...limits import check_limit
from ..compiler import Caller, Known, Program, Symbol, define
from .container import Container
from .debug_info import ArchiveFile
from .dialect import parse_archive_code

_CONSTANT = re.compile(r"CONSTANTS\.c(\d{1,9})")
_NATIVE_PREFIX = "__torch__.torch.classes."

Definitions = dict[str, ast.ClassDef | ast.FunctionDef]


class ArchiveProgram(Program):
    """Keeps what it needs of the file, because graphs compile after the file is closed."""

    def __init__(self, container: Container, version: int, call: Caller) -> None:
        super().__init__(call, version)
        self.constants: tuple[Any, ...] = ()
        self._entries = {name: container.entry(name) for name in container.names_under("code/")}
        code = (entry for name, entry in self._entries.items() if name.endswith(".py"))
        self.source_size = sum(entry.size for entry in code)
        check_limit("source_bytes", self.source_size)
        self._files: dict[str, tuple[ArchiveFile, Definitions]] = {}

    def find(self, path: str) -> Symbol | None:
        if path in self.defined:
            return self.defined[path]
        if constant := _CONSTANT.fullmatch(path):
            index = int(constant[1])
            return (
                Known(self.constants[index], is_shared=True)
                if index < len(self.constants)
                else None
            )
        if path.startswith(_NATIVE_PREFIX) and path.count(".") == 4:
            return _native_class(path)
        module, _, name = path.rpartition(".")
        entry_name = f"code/{module.replace('.', '/')}.py"
        if entry_name not in self._entries:
            return None
        file, definitions = self._parse(entry_name)
        return define(self, file, definitions[name], path) if name in definitions else None

    def _parse(self, name: str) -> tuple[ArchiveFile, Definitions]:
        if name not in self._files:
            text = self._entries[name].unpack().decode(errors="replace")
            debug_entry = self._entries.get(f"{name}.debug_pkl")
            file = ArchiveFile(text, name.rpartition("/")[2], debug_entry)
            definitions = {
                statement.name: statement
                for statement in parse_archive_code(file)
                if isinstance(statement, ast.ClassDef | ast.FunctionDef)
            }
            self._files[name] = file, definitions
        return self._files[name]


def _native_class(path: str) -> Type:
    if path == f"{_NATIVE_PREFIX}profiler._RecordFunction":
        return TENSOR  # an opaque handle, which older versions of torch also make a tensor
    if native := find_native_class(path):
        return native
    raise ArchiveError(
        f"the model needs the C++ custom class {path.removeprefix('__torch__.')}, whose code is "
        "in a native library and not in the archive. Export the model without that class, or "
        "run it in torch with the library loaded"
    )
