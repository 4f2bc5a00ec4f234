"""Turns a failure inside generated code into an error with a TorchScript traceback.

Generated functions catch nothing. Each carries a table from its line numbers to nodes, so the
Python traceback alone says where the model was.
"""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import ExecutionError, JitError
from ..ir import Node
from ..ir.source import CallStack, SourceRange
from ..limits import out_of_memory, too_deep

LINE_TABLE = "__lines__"
_HEADING = "TorchScript traceback (most recent call last):"
_LONGEST_TRACEBACK = 200  # lines; a chain of forks can be thousands of frames long


@dataclass(frozen=True, slots=True)
class Origin:
    """What a traceback needs of the node behind one line of generated code."""

    function_name: str
    kind: str
    source_range: SourceRange
    callstack: CallStack | None

    @classmethod
    def of(cls, node: Node, function_name: str) -> "Origin":
        return cls(function_name, node.kind, node.source_range, node.callstack)

    def frames(self) -> Iterator[str]:
        name = self.function_name
        for call in self.callstack or ():
            yield from _frame(name, call.call_site, "a call")
            name = call.function_name
        yield from _frame(name, self.source_range, self.kind)


def _frame(function_name: str, place: SourceRange, otherwise: str) -> Iterator[str]:
    name = function_name.rpartition(".")[2] or "<graph>"
    if place.source is None:
        yield f"  {otherwise}, in {name}"
    else:
        yield f'  File "{place.source.filename}", line {place.line}, in {name}'
        yield from place.highlight().splitlines()


def script_error(error: Exception) -> JitError:
    """The error to report for `error`, which a run has just raised."""
    traceback.clear_frames(error.__traceback__)  # They hold all the run's values.
    if isinstance(error, JitError) and not isinstance(error, ExecutionError):
        return error
    if isinstance(error, RecursionError):
        return too_deep()
    origins = [
        origin
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (origin := frame.f_globals.get(LINE_TABLE, {}).get(line))
    ]
    lines = [line for origin in origins for line in origin.frames()]
    where = f"{origins[-1].kind}: " if origins else ""
    if isinstance(error, MemoryError):
        return out_of_memory(f"{where}{error}")
    if not isinstance(error, ExecutionError):
        return ExecutionError(f"{where}{error or type(error).__name__}", _joined(lines))
    return type(error)(error.reason, _joined(lines + error.script_traceback.splitlines()[1:]))


def _joined(lines: list[str]) -> str:
    return "\n".join([_HEADING, *lines[-_LONGEST_TRACEBACK:]]) if lines else ""
