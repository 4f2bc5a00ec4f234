"""Turns annotations and type comments into types."""

import ast
import re
from typing import Any

from ...errors import LimitError
from ...ir.types import (
    ANY,
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    GENERATOR,
    INT,
    NONE,
    NUMBER,
    STR,
    TENSOR,
    DictType,
    FutureType,
    ListType,
    TupleType,
    Type,
    union_of,
)
from ...limits import check_limit
from .names import resolve_global
from .symbols import Builtin, Program
from .syntax import SourceFile, dotted_name

_TENSOR_KINDS = ("", "Float", "Double", "Half", "Long", "Int", "Short", "Char", "Byte", "Bool")
_SIMPLE: dict[str, Type] = {
    **{f"torch.{kind}Tensor": TENSOR for kind in _TENSOR_KINDS},
    **dict.fromkeys(["int", "torch.dtype", "torch.layout", "torch.memory_format"], INT),
    **dict.fromkeys(["number", "Number", "numbers.Number", "torch.types.Number"], NUMBER),
    **dict.fromkeys(["Device", "torch.device"], DEVICE),
    **dict.fromkeys(["Generator", "torch.Generator"], GENERATOR),
    "float": FLOAT,
    "bool": BOOL,
    "complex": COMPLEX,
    "str": STR,
    "Any": ANY,
    "NoneType": NONE,
    "torch.nn.Parameter": TENSOR,
    "torch.Size": ListType(INT),
}
_KEY_TYPES = (STR, INT, FLOAT, BOOL, COMPLEX, DEVICE, TENSOR, ANY)
_TYPE_COMMENT = re.compile(r"#\s*type:\s*(?!ignore)([^#]*)")
_MAX_TYPE_PARTS = 10_000


class Annotations:
    def __init__(self, program: Program, file: SourceFile) -> None:
        self._program = program
        self._file = file

    def type_of(self, node: ast.expr) -> Type:
        match node:
            case ast.Constant(value=None):
                return NONE
            case ast.Constant(value=str(text)):
                return self.type_of(self._parse(text, node, "eval").body)
            case ast.BinOp(left, ast.BitOr(), right):
                return union_of([self.type_of(left), self.type_of(right)])
            case ast.Subscript(generic, parts):
                items = parts.elts if isinstance(parts, ast.Tuple) else [parts]
                return self._generic(node, self.builtin_name(generic), items)
        path = dotted_name(node) or self._file.fail(node, "this is not a type")
        found = resolve_global(self._program, path)
        if isinstance(found, Type):
            return found
        if isinstance(found, Builtin) and found.path in _SIMPLE:
            return _SIMPLE[found.path]
        if self.builtin_name(node).lower() in ("list", "dict", "tuple", "optional"):
            self._file.fail(node, f"{path} needs the types that it holds, as in List[int]")
        return self._file.fail(node, f"unknown type {path!r}")

    def builtin_name(self, node: ast.expr) -> str:
        """The last part of a builtin's name, as `Final` for `torch.jit.Final`, or else ""."""
        found = resolve_global(self._program, dotted_name(node) or "")
        return found.path.rpartition(".")[2] if isinstance(found, Builtin) else ""

    def signature_of(self, definition: ast.FunctionDef) -> tuple[dict[str, Type], Type | None]:
        """The declared types of the parameters that have one, and of the result."""
        arguments = definition.args
        parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
        written = {p.arg: p.annotation for p in parameters if p.annotation}
        result = definition.returns
        if not written and result is None:
            written, result = self._type_comments(definition, parameters)
        types = {name: self.type_of(annotation) for name, annotation in written.items()}
        return types, None if result is None else self.type_of(result)

    def _type_comments(
        self, definition: ast.FunctionDef, parameters: list[ast.arg]
    ) -> tuple[dict[str, ast.expr], ast.expr | None]:
        written: dict[str, ast.expr] = {}
        by_line = {parameter.lineno: parameter for parameter in parameters}
        for number in range(definition.lineno, (definition.end_lineno or 0) + 1):
            comment = _TYPE_COMMENT.search(self._file.line(number))
            if comment and "->" in comment[1]:
                signature = self._parse(comment[1], definition, "func_type")
                listed = [item for item in signature.argtypes if not _is_ellipsis(item)]
                names = [parameter.arg for parameter in parameters]
                if listed and len(listed) == len(names) - 1 and names[0] == "self":
                    del names[0]
                if listed and len(listed) != len(names):
                    self._file.fail(definition, "the type comment must have one type a parameter")
                return written | dict(zip(names, listed, strict=False)), signature.returns
            if comment and number in by_line:
                written[by_line[number].arg] = self._parse(comment[1], definition, "eval").body
        return written, None

    def _parse(self, text: str, place: ast.AST, mode: str) -> Any:
        try:
            tree = ast.parse(text.strip(), mode=mode)
        except (SyntaxError, ValueError, MemoryError):
            self._file.fail(place, f"{text.strip()!r} is not a type")
        for node in ast.walk(tree):
            ast.copy_location(node, place)
        return tree

    def _generic(self, node: ast.expr, name: str, items: list[ast.expr]) -> Type:
        if any(map(_is_ellipsis, items)):
            self._file.fail(node, "a tuple has a fixed length; use a List")
        match name.lower(), [self.type_of(item) for item in items]:
            case "list", [element]:
                return ListType(element)
            case "tuple", elements:
                return check_type_size(TupleType(tuple(elements)))
            case "dict", [key, value] if key in _KEY_TYPES:
                return DictType(key, value)
            case "optional", [element]:
                return union_of([element, NONE])
            case "union", [_, *_] as members:
                return union_of(members)
            case "future", [element]:
                return FutureType(element)
            case "final", [element]:
                return element
        return self._file.fail(node, "this type is not supported in TorchScript")


def _is_ellipsis(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is ...


def check_type_size(type_: Type) -> Type:
    """A few lines of `a = (a, a)` make a type that would take forever to compare or print."""
    level, depth, parts = [type_], 0, 0
    while level := [part for whole in level for part in whole.contained]:
        depth, parts = depth + 1, parts + len(level)
        check_limit("source_nesting", depth)
        if parts > _MAX_TYPE_PARTS:
            raise LimitError(f"a type has more than {_MAX_TYPE_PARTS} parts")
    return type_
