"""Large JSON, a piece at a time.

A parser or an encoder written in C holds the GIL until it returns, so a thread alone would not
free the event loop. Between these pieces, it gets its turn.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from .tensors import Array, nested_lists

PIECE_ELEMENTS = 1 << 13
_PIECE_CHARACTERS = 1 << 17
_NUMBERS = re.compile(r"[-+.0-9eE, \t\r\n]+(?=,\s*[-0-9])")  # up to the comma before another


class PiecewiseDecoder(json.JSONDecoder):
    """The standard library's parser in its Python form, which hands runs of numbers to msgspec."""

    def __init__(self) -> None:
        super().__init__()
        self.parse_array = _parse_array
        self.scan_once = json.scanner.py_make_scanner(self)  # type: ignore[attr-defined]


def _parse_array(place: tuple[str, int], scan_once: Callable[..., Any]) -> tuple[list[Any], int]:
    (text, position), items = place, []
    while run := _NUMBERS.match(text, position, position + _PIECE_CHARACTERS):
        try:
            items += msgspec.json.decode(f"[{run[0]},0]")[:-1]  # The 0 exposes an empty run.
        except msgspec.DecodeError:
            break  # The standard library will say where the mistake is.
        position = run.end() + 1
    rest, end = json.decoder.JSONArray((text, position), scan_once)  # type: ignore[attr-defined]
    items += rest
    return items, end


def encode_in_pieces(tensor: Array) -> bytes:
    """A tensor's data, as nested lists."""
    if tensor.size <= PIECE_ELEMENTS:
        return msgspec.json.encode(nested_lists(tensor))
    if rows := PIECE_ELEMENTS // tensor[0].size:
        blocks = (tensor[start : start + rows] for start in range(0, len(tensor), rows))
        pieces = [encode_in_pieces(block)[1:-1] for block in blocks]
    else:
        pieces = [encode_in_pieces(row) for row in tensor]
    return b"[%s]" % b",".join(pieces)
