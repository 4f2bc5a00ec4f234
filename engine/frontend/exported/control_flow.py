"""Higher-order operators become branches and loops, or are inlined."""

from collections.abc import Sequence

from ...ir import Block, Node, Value
from ...ir.types import BOOL, INT, TENSOR, ListType
from .document import Graph, damaged
from .operands import Operand
from .translation import Call, translates
from .writer import GraphWriter

_FOREVER = 2**63 - 1
_TENSORS = ListType(TENSOR)


@translates("higher_order::cond")
def cond(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [test, Graph() as then, Graph() as otherwise, list(operands)]:
            branch = out.insert("prim::If", [out.value(test, BOOL)])
            with out.graph.inserting_at(block := branch.add_block()):
                for result in call.scope.inline(then, operands):
                    block.register_output(value := out.value(result))
                    branch.add_output().type = value.type
            with out.graph.inserting_at(block := branch.add_block()):
                _give(out, block, call.scope.inline(otherwise, operands), branch.outputs)
            return branch.outputs
    return None


@translates("higher_order::while_loop")
def while_loop(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [Graph(outputs=[_]) as test, Graph() as step, list(initial), list(extra)]:
            (goes_on,) = call.scope.inline(test, [*initial, *extra])
            loop, body = _open_loop(out, _FOREVER, goes_on, initial)
            with out.graph.inserting_at(body):
                carried = call.scope.inline(step, [*body.inputs[1:], *extra])
                (goes_on,) = call.scope.inline(test, [*carried, *extra])
                body.register_output(out.value(goes_on, BOOL))
                _give(out, body, carried, loop.outputs)
            return loop.outputs
    return None


@translates("higher_order::scan")
def scan(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [Graph() as step, list(initial), [_, *_] as sequences, list(extra)]:
            return _scan(out, call, step, initial, list(sequences), extra)
    return None


@translates("higher_order::map_impl")
def map_rows(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [Graph() as step, [_, *_] as sequences, list(extra)]:
            return _scan(out, call, step, [], list(sequences), extra)
    return None


@translates("higher_order::wrap_with_set_grad_enabled")
def with_grad_mode(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [_, Graph() as body, *operands]:
            return call.scope.inline(body, operands)
    return None


@translates("higher_order::wrap_with_autocast")
def with_autocast(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [_, _, _, _, Graph() as body, *operands]:
            return call.scope.inline(body, operands, autocasts=True)
    return None


@translates("higher_order::invoke_subgraph")
def invoke_subgraph(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [Graph() as body, _, *operands]:
            return call.scope.inline(body, operands)
    return None


def _scan(
    out: GraphWriter,
    call: Call,
    step: Graph,
    initial: list[Operand],
    sequences: list[Operand],
    extra: list[Operand],
) -> list[Value]:
    """The last carried values, then each of the step's other results, stacked."""
    rows = [out.value([], _TENSORS) for _ in step.outputs[len(initial) :]]
    loop, body = _open_loop(out, out.call("aten::size", sequences[0], 0), True, initial)
    with out.graph.inserting_at(body):
        index, *carried = body.inputs
        items = [out.call("aten::select", sequence, 0, index) for sequence in sequences]
        results = call.scope.inline(step, [*carried, *items, *extra])
        for collected, row in zip(rows, results[len(initial) :], strict=True):
            out.insert("aten::append", [collected, out.value(row, TENSOR)], [_TENSORS])
        body.register_output(out.value(True))
        _give(out, body, results[: len(initial)], loop.outputs)
    return [*loop.outputs, *(out.call("aten::stack", collected, 0) for collected in rows)]


def _open_loop(
    out: GraphWriter, count: Operand, goes_on: Operand, initial: list[Operand]
) -> tuple[Node, Block]:
    carried = [out.value(operand) for operand in initial]
    types = [value.type for value in carried]
    loop = out.insert("prim::Loop", [out.value(count), out.value(goes_on, BOOL), *carried], types)
    body = loop.add_block()
    for type_ in (INT, *types):
        body.add_input("", type_)
    return loop, body


def _give(out: GraphWriter, block: Block, results: list[Operand], like: Sequence[Value]) -> None:
    if len(results) != len(like):
        raise damaged(f"a subgraph gives {len(results)} results in place of {len(like)}")
    for result, model in zip(results, like, strict=True):
        block.register_output(out.value(result, model.type))
