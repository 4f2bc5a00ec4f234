"""Puts an archive's code, constants and data together as a module object."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...errors import ArchiveError, JitError
from ...ir.objects import ScriptObject
from ...limits import exhaustion_as_limit
from ..compiler import Caller
from .code import ArchiveProgram
from .container import ArchiveSource, Container, Contents, open_container
from .foreign import explain_zip
from .tensors import Storages
from .unpickler import unpickle
from .values import ArchiveValues, ExampleValues

NEWEST_VERSION = 10

Example = tuple[list[Any], dict[str, Any]]  # arguments by position and by name


@dataclass(frozen=True)
class Archive:
    root: ScriptObject
    extra_files: dict[str, bytes]
    version: int | None  # of a TorchScript archive
    examples: dict[str, Example]  # by method
    contents: Contents
    constants: tuple[Any, ...] = ()  # of its code
    find: Callable[[str], Any] = lambda name: None  # a class or a function of its code


def read_archive(source: ArchiveSource, mmap: bool | None = None, *, call: Caller) -> Archive:
    """Read what `torch.jit.save` or `torch.export.save` wrote. `call` runs `__setstate__`.

    With `mmap`, weights are mapped from the file in place of being copied. That is the default
    for a file without write permission.
    """
    with exhaustion_as_limit(), open_container(source, mmap) as container:
        if "archive_format" in container:
            from ..exported import read_exported  # Declaring its schema takes a while.

            exported, examples = read_exported(container), _exported_examples(container, call)
            return Archive(
                exported, _read_extra_files(container), None, examples, container.contents
            )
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
        examples = _traced_examples(container, program)
        extras = _read_extra_files(container)
        return Archive(root, extras, version, examples, container.contents, constants, program.find)


def _traced_examples(container: Container, program: ArchiveProgram) -> dict[str, Example]:
    with suppress(JitError):  # An example is a convenience, which many archives lack.
        name, values = "traced_inputs.pkl", ExampleValues(program, Storages(container, ""))
        match unpickle(container.read(name, "pickle_bytes"), values, name):
            case dict(recorded):
                return {
                    method: (args, {}) for method, args in recorded.items() if type(args) is list
                }
    return {}


def _exported_examples(container: Container, call: Caller) -> dict[str, Example]:
    """They are in a `torch.save` file, which is read by the rules of any archive's pickles."""
    for name in container.names_under("data/sample_inputs/")[:1]:
        with suppress(JitError), open_container(container.read(name), False) as saved:
            match _read_pickle(saved, ArchiveProgram(saved, NEWEST_VERSION, call), "data"):
                case (tuple(args), dict(kwargs)):
                    return {"forward": (list(args), kwargs)}
    return {}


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
