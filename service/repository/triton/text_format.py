"""Protobuf's text format, read without a schema so that unknown settings can be reported."""

import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from ...errors import InvalidRequestError

MAX_NESTING = 32

_TOKEN = re.compile(
    r"""(?P<blank>\s+|\#[^\r\n]*)
      | (?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
      | (?P<word>[-+]?[\w.](?:[eE][-+]|[\w.])*+)
      | (?P<mark>.)""",
    re.VERBOSE,
)
_ESCAPES = re.compile(r"(?:\\(?:[0-7]{1,3}|x[0-9a-fA-F]{1,2}|[abfnrtv\\'\"]))+")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|[1-9]\d{0,19}|0)")
_OCTAL = re.compile(r"[-+]?0[0-7]{1,22}")
_FLOAT = re.compile(r"[-+]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?[fF]?")
_CLOSERS = {"{": "}", "<": ">"}
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}


class _Token(NamedTuple):
    kind: str
    text: str
    offset: int


def parse_text_format(text: str) -> dict[str, Any]:
    """A field that is repeated, or written in brackets, becomes a list. An enum is its name."""
    return _Parser(text).message(closer="", depth=0)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _tokens_of(text)
        self._token = next(self._tokens)

    def message(self, closer: str, depth: int) -> dict[str, Any]:
        if depth > MAX_NESTING:
            self._fail(f"at most {MAX_NESTING} levels of nesting")
        fields: dict[str, Any] = {}
        while self._token.text != closer:
            if not self._token.text.isidentifier():
                self._fail(f"a field's name or {closer!r}" if closer else "a field's name")
            name = self._advance()
            if not self._accept(":") and self._token.text not in ("[", *_CLOSERS):
                self._fail(f"':' or '{{' after {name}")
            _add_field(fields, name, self._list(depth) if self._accept("[") else self._value(depth))
            self._accept(",", ";")
        self._advance()
        return fields

    def _list(self, depth: int) -> list[Any]:
        values = []
        while not self._accept("]"):
            values.append(self._value(depth))
            if not self._accept(",") and self._token.text != "]":
                self._fail("',' or ']'")
        return values

    def _value(self, depth: int) -> Any:
        if self._token.text in _CLOSERS:
            return self.message(_CLOSERS[self._advance()], depth + 1)
        if self._token.kind == "word":
            return _scalar(self._advance())
        if self._token.kind != "string":
            self._fail("a value")
        pieces = []
        while self._token.kind == "string":
            if "\N{REPLACEMENT CHARACTER}" in self._token.text:
                self._fail("a string saved as UTF-8")
            pieces.append(_ESCAPES.sub(_unescaped, self._advance()[1:-1]))
        return "".join(pieces)

    def _advance(self) -> str:
        passed, self._token = self._token, next(self._tokens, self._token)
        return passed.text

    def _accept(self, *marks: str) -> bool:
        return self._token.text in marks and bool(self._advance())

    def _fail(self, expected: str) -> NoReturn:
        line = self._text.count("\n", 0, self._token.offset) + 1
        found = repr(self._token.text[:40]) if self._token.text else "the end"
        raise InvalidRequestError(f"line {line}: expected {expected}, and found {found}")


def _tokens_of(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        if match.lastgroup != "blank":
            yield _Token(str(match.lastgroup), match[0], match.start())
    yield _Token("end", "", len(text))


def as_list(value: Any) -> list[Any]:
    """A repeated field that was written once looks like a single one."""
    return value if isinstance(value, list) else [value]


def _add_field(fields: dict[str, Any], name: str, value: Any) -> None:
    if name in fields:
        fields[name] = as_list(fields[name])
        fields[name] += as_list(value)
    else:
        fields[name] = value


def _scalar(word: str) -> Any:
    if _INTEGER.fullmatch(word):
        return int(word, 0)
    if _OCTAL.fullmatch(word):
        return int(word, 8)
    return float(word.rstrip("fF")) if _FLOAT.fullmatch(word) else _BOOLEANS.get(word, word)


def _unescaped(escapes: re.Match[str]) -> str:
    """Escapes stand for bytes, which together are UTF-8."""
    padded = re.sub(r"\\x([0-9a-fA-F])(?![0-9a-fA-F])", r"\\x0\1", escapes[0])
    octets = codecs.decode(padded, "unicode_escape").encode("latin-1", errors="replace")
    return octets.decode(errors="replace")
