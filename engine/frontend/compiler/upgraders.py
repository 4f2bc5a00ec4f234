"""Keeps the meaning that operators had when an older archive was saved."""

from ...ir import Value
from .emitter import Emitter
from .invocation import expand
from .library import find_macro
from .overloads import Arguments

_CHANGED_IN_VERSION = {"div": 4, "div_": 4, "full": 5, "linspace": 8, "logspace": 9, "gelu": 10}
_NEWER_ARGUMENTS = {"rounding_mode", "approximate"}  # a call that names one means today's form


def call_upgraded(emitter: Emitter, name: str, arguments: Arguments) -> Value | None:
    """Emit the old meaning of `aten::name`, or give None if today's applies."""
    version = emitter.program.archive_version
    if version is None or version >= _CHANGED_IN_VERSION.get(name, 0):
        return None
    macro = find_macro(f"upgraders.{name}")
    if macro is None or not _NEWER_ARGUMENTS.isdisjoint(arguments.named):
        return None
    result = expand(emitter, macro, arguments)
    inner = [node for block in result.node.blocks for node in block.walk()]
    for node in (result.node, *inner):
        if node.kind == f"aten::{name}":
            overload = node.schema.overload_name.replace("_mode", "")  # which is newer
            node.historic_schema_name = f"{node.kind}.{overload}".rstrip(".")
    return result
