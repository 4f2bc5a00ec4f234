"""A cursor over text, shared by the parsers of schemas, types and IR."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from ..errors import IRError
from ..limits import check_limit

T = TypeVar("T")

NAME = re.compile(r"[A-Za-z_][\w.]*")
INTEGER = re.compile(r"-?\d{1,19}(?!\d)")
_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf\b|nan\b)")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|[.-0][)-0]{2}|.)", re.DOTALL)
_BLANKS = re.compile(r"(?:\s+|#[^\n]*)*+")
ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


class Scanner:
    """Every reading method first skips blanks and `#` comments."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self._depth = 0

    def skip_blanks(self) -> int:
        blanks = _BLANKS.match(self.text, self.position)
        self.position = blanks.end() if blanks else self.position
        return self.position

    def at_end(self) -> bool:
        return self.skip_blanks() == len(self.text)

    def peek(self, literal: str) -> bool:
        start = self.position
        found = self.text.startswith(literal, self.skip_blanks())
        self.position = start
        return found

    def accept(self, literal: str) -> bool:
        if found := self.peek(literal):
            self.position = self.skip_blanks() + len(literal)
        return found

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            self.fail(f"expected {literal!r}")

    def match(self, pattern: re.Pattern[str]) -> str | None:
        start = self.position
        found = pattern.match(self.text, self.skip_blanks())
        self.position = found.end() if found else start
        return found[0] if found else None

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        return self.match(pattern) or self.fail(f"expected {what}")

    def number(self) -> int | float | None:
        text = self.match(_NUMBER)
        if text is None:
            return None
        if not text.lstrip("+-").isdecimal():
            return float(text)
        if len(text) > 20 or not -(2**63) <= int(text) < 2**63:
            self.fail("this integer does not fit in 64 bits")
        return int(text)

    def string(self) -> str | None:
        """A quoted string with C's escapes, whose octal ones are bytes of UTF-8."""
        text = self.match(_STRING)
        if text is None:
            return None
        raw = _ESCAPE.sub(_unescape, text[1:-1].encode(errors="surrogatepass"))
        return raw.decode(errors="surrogateescape")

    def items(self, read: Callable[[], T], closer: str) -> list[T]:
        """Comma-separated items, up to and including `closer`."""
        items = []
        with self.nested():
            while not self.accept(closer):
                items.append(read())
                if not self.accept(",") and not self.peek(closer):
                    self.fail(f"expected ',' or {closer!r}")
        return items

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        check_limit("source_nesting", self._depth)
        yield
        self._depth -= 1

    def fail(self, message: str) -> NoReturn:
        position = self.skip_blanks()
        start = self.text.rfind("\n", 0, position) + 1
        line = self.text[start : position + 80].partition("\n")[0][-200:]
        number = self.text.count("\n", 0, position) + 1
        raise IRError(
            f"line {number}, column {position - start + 1}: {message}\n    {line.strip()}"
        )


def _unescape(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    if len(code) == 3:
        # Torch takes a byte past 127 for negative, and writes its digits as characters below "0".
        high, middle, low = (digit - ord("0") for digit in code)
        return bytes([(high * 64 + middle * 8 + low) % 256])
    return ESCAPES[code.decode()].encode() if code.decode("latin-1") in ESCAPES else code
