"""Puts an archive's code, constants and data together as a module object."""

from dataclasses import dataclass
from typing import Any

from ...errors import ArchiveError
from ...ir.objects import ScriptObject
from ...limits import exhaustion_as_limit
from ..compiler import Caller
from ..exported import read_exported
from .code import ArchiveProgram
from .container import ArchiveSource, Container, open_container
from .foreign import explain_zip
from .tensors import Storages
from .unpickler import unpickle
from .values import ArchiveValues

NEWEST_VERSION = 10


@dataclass(frozen=True)
class Archive:
    root: ScriptObject
    extra_files: dict[str, bytes]
    version: int | None  # of a TorchScript archive


def read_archive(source: ArchiveSource, mmap: bool | None = None, *, call: Caller) -> Archive:
    """Read what `torch.jit.save` or `torch.export.save` wrote. `call` runs `__setstate__`.

    With `mmap`, weights are mapped from the file in place of being copied. That is the default
    for a file without write permission.
    """
    with exhaustion_as_limit(), open_container(source, mmap) as container:
        if "archive_format" in container:
            return Archive(read_exported(container), _read_extra_files(container), None)
        if "data.pkl" not in container or "constants.pkl" not in container:
            raise ArchiveError(explain_zip(container.full_names))
        version = _read_version(container)
        program = ArchiveProgram(container, version, call)
        constants = _read_pickle(container, program, "constants")
        if not isinstance(constants, tuple):
            raise ArchiveError("the archive is damaged: constants.pkl holds no tuple")
        program.constants = constants
        root = _read_pickle(container, program, "data")
        if not isinstance(root, ScriptObject):
            raise ArchiveError("the archive is damaged: data.pkl holds no module")
        return Archive(root, _read_extra_files(container), version)


def _read_extra_files(container: Container) -> dict[str, bytes]:
    names = container.names_under("extra/")
    return {name.removeprefix("extra/"): container.read(name) for name in names}


def _read_version(container: Container) -> int:
    text = container.read_word(".data/version" if ".data/version" in container else "version")
    if not text.isdecimal() or not 1 <= int(text) <= NEWEST_VERSION:
        raise ArchiveError(
            f"the archive's version is {text!r}; versions 1 to {NEWEST_VERSION} are supported"
        )
    return int(text)


def _read_pickle(container: Container, program: ArchiveProgram, stem: str) -> Any:
    values = ArchiveValues(program, Storages(container, stem))
    name = f"{stem}.pkl"
    return unpickle(container.read(name, "pickle_bytes"), values, name)
