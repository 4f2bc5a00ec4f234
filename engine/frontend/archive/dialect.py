"""Parses the code that torch prints, which is Python but for a few things."""

import ast
import re

from ...errors import CompileError
from ..compiler import SourceFile

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_PYTHON_ONLY_KEYWORDS = "async|await|except|finally|from|lambda|nonlocal|try|yield"
_NOT_PYTHON = re.compile(rf"{_STRING}|Tuple\[\]|\b(?P<keyword>{_PYTHON_ONLY_KEYWORDS})\b")
_TO_FULL_WIDTH = ord("\N{FULLWIDTH LATIN SMALL LETTER A}") - ord("a")
_OCTAL_BYTE = re.compile(r"\\[23][0-7]{2}")

# Python's tokenizer stops at 100 levels, and torch prints each `elif` one level deeper.
_INDENT = "  "
_LEVELS_AT_ONCE = 50
_DEEP_LINES = re.compile(rf"(?:^{_INDENT * _LEVELS_AT_ONCE}.*\n)+", re.MULTILINE)


def parse_archive_code(file: SourceFile) -> list[ast.stmt]:
    text = file.source.text
    try:
        statements = file.parse(text)
    except CompileError:
        statements = _parse_in_layers(file, _NOT_PYTHON.sub(_as_python, text))
    if _OCTAL_BYTE.search(text):
        _decode_strings(statements)
    return statements


def _as_python(match: re.Match[str]) -> str:
    if keyword := match["keyword"]:
        # A full-width letter hides the keyword, and the parser normalises the name back.
        return chr(ord(keyword[0]) + _TO_FULL_WIDTH) + keyword[1:]
    return "Tuple[()]" if match[0] == "Tuple[]" else match[0]


def _parse_in_layers(file: SourceFile, text: str, first_line: int = 1) -> list[ast.stmt]:
    """Parse deeply indented blocks apart from the rest, where `pass` holds their place."""
    margin = _INDENT * _LEVELS_AT_ONCE
    blocks: dict[int, list[ast.stmt]] = {}
    line, position = first_line, 0

    def set_aside(match: re.Match[str]) -> str:
        nonlocal line, position
        line, position = line + text.count("\n", position, match.start()), match.start()
        lines = match[0].splitlines(keepends=True)
        dedented = "".join(deep_line.removeprefix(margin) for deep_line in lines)
        blocks[line] = _parse_in_layers(file, dedented, line)
        return f"{margin}pass" + "\n" * len(lines)

    statements = file.parse(_DEEP_LINES.sub(set_aside, text), first_line)
    for node in list(ast.walk(ast.Module(statements, []))):
        for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
            if isinstance(block, list) and block and isinstance(block[0], ast.Pass):
                block[:1] = blocks.get(block[0].lineno, block[:1])
    return statements


def _decode_strings(statements: list[ast.stmt]) -> None:
    """torch escapes each byte of UTF-8 in octal, where Python reads a character."""
    for node in ast.walk(ast.Module(statements, [])):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = node.value.encode("latin-1", "replace").decode(errors="surrogateescape")
