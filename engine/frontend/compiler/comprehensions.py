"""List and dict comprehensions, as loops that fill a container."""

import ast
from collections.abc import Callable

from ...ir import Value
from ...ir.types import STR, TENSOR, DictType, ListType, Type
from .annotations import check_type_size
from .conversions import common_type
from .emitter import Emitter, Step, expression
from .expressions import expected
from .iterables import Iterable, iterable_of
from .loops import emit_for
from .overloads import apply
from .symbols import Undefined
from .syntax import assigned_names


@expression(ast.ListComp, ast.GeneratorExp)
def list_comprehension(
    emitter: Emitter, node: ast.ListComp | ast.GeneratorExp, hint: Type | None
) -> Value:
    result, add = _growing_list(emitter, node.elt, hint)
    _run(emitter, node.generators, add)
    return result


def collect(emitter: Emitter, items: Iterable, hint: Type | None) -> Value:
    """`[item for item in items]`."""
    variable = ast.copy_location(ast.Name("item", ast.Store()), emitter.builder.place)
    result, add = _growing_list(emitter, variable, hint)
    _loop(emitter, variable, items, Step.at(variable, add))
    return result


def _growing_list(
    emitter: Emitter, element: ast.expr, hint: Type | None
) -> tuple[Value, Callable[[], None]]:
    wanted = expected(hint, ListType)
    result = emitter.builder.list([], wanted.element if wanted else TENSOR)

    def add() -> None:
        item = emitter.value(element, wanted and wanted.element)
        if wanted is None:
            _widen(result, [item])
        apply(emitter.builder, "aten::append", result, item)

    return result, add


@expression(ast.DictComp)
def dict_comprehension(emitter: Emitter, node: ast.DictComp, hint: Type | None) -> Value:
    wanted = expected(hint, DictType)
    result = emitter.builder.dict([], wanted or DictType(STR, TENSOR))

    def add() -> None:
        pair = [emitter.value(node.key), emitter.value(node.value, wanted and wanted.value)]
        if wanted is None:
            _widen(result, pair)
        apply(emitter.builder, "aten::_set_item", result, *pair)

    _run(emitter, node.generators, add)
    return result


def _widen(container: Value, parts: list[Value]) -> None:
    """Type the container by what it gets. An unrolled loop adds to it more than once."""
    types = [part.type for part in parts]
    if container.has_uses:
        types = [common_type(pair) for pair in zip(types, container.type.contained, strict=True)]
    container.type = check_type_size(container.type.with_contained(tuple(types)))


def _run(emitter: Emitter, clauses: list[ast.comprehension], add: Callable[[], None]) -> None:
    if not clauses:
        add()
        return
    clause, *rest = clauses
    items = iterable_of(emitter, clause.iter)
    body: ast.stmt = Step.at(clause.target, lambda: _run(emitter, rest, add))
    for test in reversed(clause.ifs):
        body = ast.copy_location(ast.If(test, [body], []), test)
    _loop(emitter, clause.target, items, body)


def _loop(emitter: Emitter, target: ast.expr, items: Iterable, body: ast.stmt) -> None:
    with emitter.inside(emitter.child_frame(emitter.frame.block)):
        for name in assigned_names([target]):  # hide the function's variables
            emitter.frame.bind(name, Undefined(f"{name} is undefined"))
        emit_for(emitter, target, items, [body])
