"""Finds the program in a `.pt2` file, and puts it together as a module object."""

from ...errors import ArchiveError
from ...ir.objects import ScriptObject
from ..archive.container import Container
from . import document
from .forward import define_forward
from .weights import read_weights

_PROGRAMS = "models/"


def read_exported(container: Container) -> ScriptObject:
    form = container.read_word("archive_format"), container.read_word("archive_version")
    if form != ("pt2", "0"):
        raise ArchiveError(
            f"the file's format is {form[0]!r}, version {form[1]!r}; only pt2 version 0 is known"
        )
    if container.names_under("data/aotinductor/"):
        raise ArchiveError(
            "the file is an AOTInductor package, which holds native code. "
            "Save the exported program itself, with torch.export.save"
        )
    name = _program_name(container)
    program = _read_program(container, f"{_PROGRAMS}{name}.json")
    root = read_weights(container, name)
    root.type.methods["forward"] = define_forward(program, root)
    return root


def _program_name(container: Container) -> str:
    entries = (entry.removeprefix(_PROGRAMS) for entry in container.names_under(_PROGRAMS))
    names = [entry.removesuffix(".json") for entry in entries if entry.endswith(".json")]
    if "model" in names or len(names) == 1:
        return "model" if "model" in names else names[0]
    raise ArchiveError(
        f"the .pt2 file must hold one program, or one named 'model'; it holds {names or 'none'}"
    )


def _read_program(container: Container, entry: str) -> document.ExportedProgram:
    text = container.read(entry, "source_bytes")
    header = document.decode(text, document.Header, entry)
    version = header.schema_version
    if version.major != document.SCHEMA_MAJOR and (version.major, version.minor) != (0, 0):
        raise ArchiveError(
            f"the program has schema {version.major}.{version.minor}, from torch "
            f"{header.torch_version}, and only schema {document.SCHEMA_MAJOR} is supported. "
            "Export it with torch 2.13"
        )
    return document.decode(text, document.ExportedProgram, entry)
