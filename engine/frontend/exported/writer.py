"""Adds nodes to the graph, each marked with the author's line that is being translated."""

from collections.abc import Iterable, Mapping, Sequence

from ...ir import Graph, Node, Value
from ...ir.dtypes import DType, code_of_dtype
from ...ir.operators import overloads_of
from ...ir.schema import accepts
from ...ir.source import NO_RANGE
from ...ir.types import BOOL, FLOAT, INT, TENSOR, ListType, Type
from ...limits import check_limit
from .document import damaged
from .operands import Operand, fit, type_of_operand
from .origins import Origin

_CONVERSIONS: dict[Type, tuple[str, type]] = {
    BOOL: ("aten::Bool", bool),
    INT: ("aten::Int", int),
    FLOAT: ("aten::Float", float),
}


class GraphWriter:
    def __init__(self) -> None:
        self.graph = Graph()
        self.origin: Origin = NO_RANGE, None
        self._work = 0

    def count_work(self) -> None:
        """A loop's test is translated twice, so nested loops multiply a short file."""
        self._work += 1
        check_limit("graph_nodes", self._work)

    def insert(self, kind: str, inputs: Iterable[Value] = (), types: Iterable[Type] = ()) -> Node:
        self.count_work()
        node = self.graph.insert_typed(kind, inputs, types)
        node.source_range, node.callstack = self.origin
        return node

    def value(self, operand: Operand, wanted: Type | None = None) -> Value:
        """The operand in the graph. A tensor or a number is converted to a `wanted` number."""
        if isinstance(operand, list) and isinstance(wanted, ListType):
            items = [self.value(item, wanted.element) for item in operand]
            return self.insert("prim::ListConstruct", items, [wanted]).output()
        actual = type_of_operand(operand)
        if wanted is None or accepts(wanted, actual):
            return operand if isinstance(operand, Value) else self.graph.insert_constant(operand)
        if wanted not in _CONVERSIONS or actual not in (*_CONVERSIONS, TENSOR):
            raise damaged(f"{actual.annotation} stands where {wanted.annotation} belongs")
        kind, convert = _CONVERSIONS[wanted]
        if isinstance(operand, int):
            return self.graph.insert_constant(convert(operand))
        return self.insert(kind, [self.value(operand)], [wanted]).output()

    def call(self, kind: str, *args: Operand, **kwargs: Operand) -> Value:
        """An operator with one result, which the translation itself chose."""
        if (node := self.try_call(kind, args, kwargs)) is None or len(node.outputs) != 1:
            raise damaged(f"{kind} cannot take the values that the program gives it")
        return node.output()

    def try_call(
        self,
        kind: str,
        args: Sequence[Operand],
        kwargs: Mapping[str, Operand],
        overload: str | None = None,
        number_dtype: DType | None = None,
    ) -> Node | None:
        """The values' types choose the overload: `mul.Tensor` may well come with a float.

        A number that no overload takes becomes a tensor, if there is a `number_dtype` for it.
        """
        schemas = [operator.schema for operator in overloads_of(kind)]
        schemas.sort(key=lambda schema: schema.overload_name != overload)
        for liberal in (False, True):
            for schema in schemas:
                if (fitted := fit(schema, args, kwargs, liberal)) is not None:
                    inputs = [self._argument(*pair, number_dtype) for pair in fitted]
                    return self.insert(kind, inputs, schema.return_types({}))
        return None

    def _argument(self, operand: Operand, type_: Type, number_dtype: DType | None) -> Value:
        if type_ == TENSOR and type_of_operand(operand) != TENSOR and number_dtype is not None:
            return self.call("aten::scalar_tensor", operand, dtype=code_of_dtype(number_dtype))
        return self.value(operand, type_)

    def require(self, condition: Operand, message: str) -> None:
        branch = self.insert("prim::If", [self.value(condition, BOOL)])
        branch.add_block()
        with self.graph.inserting_at(branch.add_block()):
            self.insert("prim::RaiseException", [self.value(message), self.value(None)])
