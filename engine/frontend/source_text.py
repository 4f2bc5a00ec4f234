"""Compiles a source text into a module whose methods are the text's functions."""

import ast
import re
from dataclasses import replace

from ..errors import CompileError
from ..ir import Function, Graph
from ..ir.objects import ScriptObject
from ..ir.schema import Argument
from ..ir.source import Source
from ..ir.types import ClassType, TupleType
from ..limits import check_limit, exhaustion_as_limit
from .compiler import (
    Annotations,
    Caller,
    Program,
    SourceFile,
    Symbol,
    builtin_named,
    decorators_of,
    define,
    define_function,
    dotted_name,
    evaluate,
    resolve_global,
)

_PREFIX = "__torch__."
_FIRST_CODE_LINE = re.compile(r"^([ \t]*)[^\s#]", re.MULTILINE)
_TYPE_CONSTRUCTORS = {"List", "Dict", "Tuple", "Optional", "Union", "list", "dict", "tuple"}

Global = ast.ClassDef | ast.FunctionDef | ast.Assign | ast.AnnAssign


def compile_source_text(text: str, filename: str = "<string>", *, call: Caller) -> ScriptObject:
    """Compile every function now, so that errors show at once.

    A text that defines `nn.Module` classes gives an instance of the last. `call` runs its
    `__init__`, and computes globals that are more than literals.
    """
    if not isinstance(text, str):
        raise CompileError(f"source text must be a str, not {type(text).__name__}")
    check_limit("source_bytes", len(text))
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    file = SourceFile(Source(text, re.split(r"[/\\]", filename)[-1]))
    with exhaustion_as_limit():
        return _TextProgram(file, call).build_module()


def _parse(file: SourceFile) -> list[ast.stmt]:
    text = file.source.text
    first = _FIRST_CODE_LINE.search(text)
    if first is None or not first[1]:
        return file.parse(text)
    # An indented snippet goes under a header, which keeps its columns and its strings intact.
    header, *rest = file.parse(f"if True:\n{text}", first_line=0)
    assert isinstance(header, ast.If)
    return [*header.body, *rest]


class _TextProgram(Program):
    """Globals are defined on first use. Other top-level code, such as a demo, is left alone."""

    def __init__(self, file: SourceFile, call: Caller) -> None:
        super().__init__(call)
        self.source_size = len(file.source.text)
        self._file = file
        self._imports: dict[str, str] = {}
        self._globals: dict[str, Global] = {}
        self._being_defined: set[str] = set()
        for node in _parse(file):
            self._declare(node)

    def _declare(self, node: ast.stmt) -> None:
        match node:
            case ast.Import(aliases):
                self._imports |= {alias.asname: alias.name for alias in aliases if alias.asname}
            case ast.ImportFrom(module, aliases):
                self._imports |= {a.asname or a.name: f"{module}.{a.name}" for a in aliases}
            case ast.ClassDef(name) | ast.FunctionDef(name):
                self._globals[name] = node
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name), value=ast.expr()):
                # `f = torch.jit.script(f)` changes nothing here.
                if not isinstance(self._globals.get(name), ast.ClassDef | ast.FunctionDef):
                    self._globals[name] = node
            case ast.AsyncFunctionDef():
                self._file.fail(node, "TorchScript has no async functions; use torch.jit.fork")

    def find(self, path: str) -> Symbol | None:
        name = path.removeprefix(_PREFIX)
        if _PREFIX + name in self.defined:
            return self.defined[_PREFIX + name]
        if name in self._globals:
            if name in self._being_defined:
                self._file.fail(self._globals[name], f"{name} is defined in terms of itself")
            self._being_defined.add(name)
            self.defined[_PREFIX + name] = self._define(self._globals[name], _PREFIX + name)
            return self.defined[_PREFIX + name]
        root, dot, rest = path.partition(".")
        return builtin_named(self._imports[root] + dot + rest) if root in self._imports else None

    def _define(self, node: Global, qualified_name: str) -> Symbol:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            return define(self, self._file, node, qualified_name)
        annotations, value = Annotations(self, self._file), node.value
        match value:
            case ast.Subscript(generic) if annotations.builtin_name(generic) in _TYPE_CONSTRUCTORS:
                return annotations.type_of(value)
            case ast.Call(maker, [_, ast.List(fields)]) if (
                annotations.builtin_name(maker) == "NamedTuple"
            ):
                return self._named_tuple(fields, qualified_name)
        assert value is not None
        if path := dotted_name(value):  # another name for something, perhaps a function or type
            return resolve_global(self, path)
        declared = None
        if isinstance(node, ast.AnnAssign) and annotations.builtin_name(node.annotation) != "Final":
            declared = annotations.type_of(node.annotation)
        return evaluate(self, self._file, value, declared)

    def _named_tuple(self, fields: list[ast.expr], name: str) -> TupleType:
        types = {}
        for field in fields:
            match field:
                case ast.Tuple([ast.Constant(str(field_name)), annotation]):
                    types[field_name] = Annotations(self, self._file).type_of(annotation)
                case _:
                    self._file.fail(field, "a field is a pair of a name and a type")
        return TupleType(tuple(types.values()), tuple(types), name)

    def build_module(self) -> ScriptObject:
        classes = [
            self.find(name) for name, n in self._globals.items() if isinstance(n, ast.ClassDef)
        ]
        modules = [found for found in classes if isinstance(found, ClassType) and found.is_module]
        root = modules[-1] if modules else self._class_of_functions()
        for found in (*classes, root):
            for method in found.methods.values() if isinstance(found, ClassType) else ():
                _ = method.graph
        if not root.methods:
            raise CompileError(f"{self._file.source.filename} defines no function")
        return self._instantiate(root) if modules else ScriptObject(root)

    def _class_of_functions(self) -> ClassType:
        root = ClassType(f"{_PREFIX}Module", is_module=True, constants={"training": False})
        for name, node in self._globals.items():
            if not isinstance(node, ast.FunctionDef) or decorators_of(node) & {"ignore", "unused"}:
                continue
            if node.args.args and node.args.args[0].arg == "self":
                root.methods[name] = define_function(self, self._file, node, _PREFIX + name, root)
            elif isinstance(function := self.find(name), Function):
                root.methods[name] = _as_method(function, root)
        return root

    def _instantiate(self, class_: ClassType) -> ScriptObject:
        instance = ScriptObject(class_)
        definition = self._globals[class_.name.removeprefix(_PREFIX)]
        if initializer := class_.methods.pop("__init__", None):
            parameters = initializer.schema.arguments[1:]
            if not all(parameter.has_default for parameter in parameters):
                self._file.fail(definition, "each parameter of __init__ needs a default")
            self.call(initializer, [instance, *(parameter.default for parameter in parameters)])
        if unset := class_.attributes.keys() - instance.attributes.keys():
            self._file.fail(definition, f"__init__ does not set {min(unset)!r}")
        return instance


def _as_method(function: Function, owner: ClassType) -> Function:
    body = function.graph

    def with_self() -> Graph:
        graph = body.copy()
        module = graph.param_node.insert_output(0)
        module.type, module.debug_name = owner, "self"
        return graph

    arguments = (Argument("self", owner), *function.schema.arguments)
    return Function(
        function.qualified_name, replace(function.schema, arguments=arguments), with_self
    )
