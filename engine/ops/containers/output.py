"""Where a model's prints and warnings go. It can neither flood a log nor forge a line of it."""

import logging
import math
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from ...ir.node import Node
from ...ir.operators import Effects
from ..registry import op
from .formatting import to_text

_LONGEST_TEXT = 1000
_LINES_PER_WINDOW = 100
_WINDOW_SECONDS = 60.0
_OPAQUE = Effects(opaque=True)
_logger = logging.getLogger("jitserve.model")


class ModelLog:
    """Shared by all the models of the process."""

    def __init__(self) -> None:
        self.takes_prints = False  # A server sets it; in a library, prints go to stdout.
        self._lock = threading.Lock()
        self._window_end = -math.inf
        self._lines = 0

    def write(self, level: int, verb: str, text: str) -> None:
        if not _logger.isEnabledFor(level):
            return
        line = self._count_line()
        if line <= _LINES_PER_WINDOW:
            _logger.log(level, "a model %s %r", verb, text[:_LONGEST_TEXT])
        elif line == _LINES_PER_WINDOW + 1:
            _logger.warning("models write too much: the rest of this minute's lines are dropped")

    def _count_line(self) -> int:
        with self._lock:
            if monotonic() > self._window_end:
                self._window_end, self._lines = monotonic() + _WINDOW_SECONDS, 0
            self._lines += 1
            return self._lines


model_log = ModelLog()


@op("prim::Print(...) -> ()", effects=_OPAQUE)
def print_values(*values: Any) -> None:
    line = " ".join(map(to_text, values))
    if model_log.takes_prints:
        model_log.write(logging.INFO, "prints", line)
    else:
        print(line.encode(errors="surrogateescape").decode(errors="replace"))


@op("aten::warn(str message, int stacklevel=2) -> ()", effects=_OPAQUE, takes_node=True)
def warn_once(node: Node) -> Callable[[str, int], None]:
    has_warned = False

    def warn(message: str, stacklevel: int) -> None:
        nonlocal has_warned
        if not has_warned:
            has_warned = True
            model_log.write(logging.WARNING, "warns", message)

    return warn
