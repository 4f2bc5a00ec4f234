"""Defines what a `class` statement can be: module, class, named tuple, enum or interface."""

import ast
from collections.abc import Iterator
from typing import Any

from ...ir.objects import type_of
from ...ir.types import FLOAT, INT, STR, ClassType, EnumType, InterfaceType, TupleType, Type
from .annotations import Annotations, check_type_size
from .attributes import getter_name, setter_name
from .functions import define_function, evaluate
from .symbols import Known, Program, Symbol
from .syntax import SourceFile, dotted_name

_NAME_LISTS = {
    "__parameters__": "parameters",
    "__buffers__": "buffers",
    "__forward_pre_hooks__": "pre_hooks",
    "__forward_hooks__": "hooks",
}


def define(
    program: Program, file: SourceFile, definition: ast.ClassDef | ast.FunctionDef, name: str
) -> Symbol:
    """Add a top-level definition to the program, under its qualified name."""
    if isinstance(definition, ast.FunctionDef):
        program.defined[name] = define_function(program, file, definition, name)
    else:
        _ClassReader(program, file, definition, name).define()
    return program.defined[name]


def decorators_of(definition: ast.ClassDef | ast.FunctionDef) -> set[str]:
    """The last part of each decorator's name, as `export` for `@torch.jit.export`."""
    nodes = (d.func if isinstance(d, ast.Call) else d for d in definition.decorator_list)
    return {(dotted_name(node) or "").rpartition(".")[2] for node in nodes}


class _ClassReader:
    def __init__(
        self, program: Program, file: SourceFile, definition: ast.ClassDef, name: str
    ) -> None:
        self._program = program
        self._file = file
        self._definition = definition
        self._name = name
        self._annotations = Annotations(program, file)

    def define(self) -> None:
        bases = {self._annotations.builtin_name(base) for base in self._definition.bases}
        if "interface" in decorators_of(self._definition) or bases & {
            "Interface",
            "ModuleInterface",
        }:
            interface = self._program.defined[self._name] = InterfaceType(self._name)
            self._add_methods(interface)
        elif bases == {"NamedTuple"}:
            self._define_named_tuple()
        elif bases & {"Enum", "IntEnum", "StrEnum"}:
            self._define_enum()
        elif bases <= {"Module", "ScriptModule", "object"}:
            self._define_class(is_module=bool(bases - {"object"}))
        else:
            self._file.fail(self._definition, "TorchScript has no inheritance")

    def _fields(self) -> Iterator[tuple[str, ast.expr | None, ast.expr | None]]:
        """The name, annotation and value of each assignment in the class's body."""
        for node in self._definition.body:
            match node:
                case ast.AnnAssign(ast.Name(name), annotation, value):
                    yield name, annotation, value
                case ast.Assign([ast.Name(name)], value):
                    yield name, None, value
                case ast.Assign(
                    [ast.Subscript(ast.Name("__annotations__"), ast.Constant(str(key)))]
                ):
                    yield key, node.value, None
                case ast.FunctionDef() | ast.Pass() | ast.Expr(ast.Constant()):
                    pass
                case _:
                    self._file.fail(node, "a class can hold only attributes and methods")

    def _evaluate(self, node: ast.expr, declared: Type | None = None) -> Known:
        return evaluate(self._program, self._file, node, declared)

    def _define_named_tuple(self) -> None:
        types, defaults = {}, {}
        for name, annotation, value in self._fields():
            if annotation is None:
                self._file.fail(value or self._definition, f"the field {name!r} needs a type")
            types[name] = self._annotations.type_of(annotation)
            if value is not None:
                defaults[name] = self._evaluate(value, types[name]).held
        type_ = TupleType(tuple(types.values()), tuple(types), self._name)
        self._program.defined[self._name] = check_type_size(type_)
        self._program.field_defaults[self._name] = defaults

    def _define_enum(self) -> None:
        members: dict[str, Any] = {}
        for name, _, value in self._fields():
            if isinstance(value, ast.Call) and self._annotations.builtin_name(value.func) == "auto":
                members[name] = len(members) + 1
            elif value is not None:
                members[name] = self._evaluate(value).held
        types = {type_of(value) for value in members.values()}
        if len(types) != 1 or not types <= {INT, FLOAT, STR}:
            self._file.fail(self._definition, "an enum's values must be all int, float or str")
        self._program.defined[self._name] = EnumType(self._name, types.pop(), members)

    def _define_class(self, is_module: bool) -> None:
        class_ = self._program.defined[self._name] = ClassType(self._name, is_module)
        for name, annotation, value in self._fields():
            declared = None if annotation is None else self._annotations.type_of(annotation)
            if name in _NAME_LISTS:
                setattr(class_, _NAME_LISTS[name], _strings(value))
            elif value is not None and not name.startswith("__"):
                class_.constants[name] = self._evaluate(value, declared).held
            elif declared is not None:
                class_.attributes[name] = declared
        if is_module and not self._program.is_archive:
            class_.constants.setdefault("training", False)
        self._add_methods(class_)
        if "__init__" in class_.methods and not self._program.is_archive:
            _ = class_.methods["__init__"].graph  # compiling it declares the attributes

    def _add_methods(self, owner: ClassType | InterfaceType) -> None:
        for node in self._definition.body:
            if not isinstance(node, ast.FunctionDef):
                continue
            decorators, name = decorators_of(node), node.name
            if "property" in decorators:
                name = getter_name(name)
            elif "setter" in decorators:
                name = setter_name(name)
            path = f"{self._name}.{name}"
            if "staticmethod" in decorators:
                define(self._program, self._file, node, path)
            elif not decorators & {"ignore", "unused"}:
                owner.methods[name] = define_function(self._program, self._file, node, path, owner)


def _strings(node: ast.expr | None) -> tuple[str, ...]:
    items = node.elts if isinstance(node, ast.List) else []
    return tuple(str(item.value) for item in items if isinstance(item, ast.Constant))
