"""Reads the Python stack that torch recorded for a node, so that errors show the author's lines."""

import re
from pathlib import PureWindowsPath

from ...ir.source import NO_RANGE, CallStack, Source, SourceRange
from ...limits import get_limits

Origin = tuple[SourceRange, CallStack | None]

_FRAME = re.compile(r'^ *File "([^"\n]*)", line (\d{1,9}), in (.*)(?:\n {4}(.*))?', re.MULTILINE)


def parse_origin(stack_trace: str) -> Origin:
    frames = [frame for frame in _FRAME.findall(stack_trace) if "<eval_with_key>" not in frame[0]]
    frames = frames[-get_limits().call_depth :]
    places = [_place(path, int(line), text.strip()) for path, line, _, text in frames]
    calls = None
    for (_, _, callee, _), site in reversed(list(zip(frames[1:], places, strict=False))):
        calls = CallStack(callee, site, calls)
    return places[-1] if places else NO_RANGE, calls


def _place(path: str, line: int, text: str) -> SourceRange:
    filename = PureWindowsPath(path).name  # which knows both separators
    return SourceRange(Source(text, filename, line), line, 0, len(text))
