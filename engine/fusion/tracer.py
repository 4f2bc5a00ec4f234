"""Partial evaluation: runs nodes on terms and sizes, so flags, lists and branches fold away."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import Block, Node, Value
from ..ir.conditions import Conditions
from ..ir.objects import is_instance
from ..ir.refusal import Refusal, require
from ..ir.sizes import Polynomial, Size, fixed, same, size_of
from ..ir.types import ANY, ListType
from ..passes.editing import is_counted_loop
from ..prims.elementwise import checked
from ..prims.loops import carry, finish_loop
from ..prims.lower import Lowering, Number
from ..prims.lower.calls import leaves, mapped
from ..prims.lower.operands import Nested
from ..prims.term import Term

_MOST_TRIPS, _MOST_UNCOUNTED_TRIPS, _MOST_UNROLLED_NODES = 16, 4, 2000
_CASTS = ("prim::unchecked_cast", "prim::unchecked_unwrap_optional", "aten::_unwrap_optional")
_DEEPEST_LOOPS = 6  # each level may be traced twice, as a loop and then unrolled
# The dtype and the rank answer these.
_TYPE_QUERIES = {
    *("aten::dim", "aten::is_floating_point", "aten::is_complex", "aten::is_signed"),
    *("aten::element_size", "prim::dtype", "prim::device", "prim::layout", "prim::requires_grad"),
    *("prim::is_cuda", "prim::is_cpu", "prim::is_nested", "prim::is_quantized"),
    *("prim::is_sparse", "prim::is_mkldnn"),
}
# These only rearrange a list's items, so their kernels run as well on terms.
_LIST_OPERATORS = {
    *("aten::__getitem__", "aten::len", "aten::slice", "aten::add", "aten::list", "aten::copy"),
    *("aten::mul", "prim::WithItem"),
}


class _Collected(NamedTuple):
    """A loop's list, after this iteration has added its item."""

    item: Term


class Tracer:
    """Subclasses say what the values are that the traced nodes do not define."""

    def __init__(self) -> None:
        self.conditions = Conditions()
        self.lowering = Lowering()
        self.values: dict[Value, Any] = {}
        self.checks: Sequence[Term] = ()  # to compute although nothing reads them
        self.is_in_loop = False  # whose body is traced just once

    def capture(self, value: Value, user: Node) -> Any:
        raise NotImplementedError

    def are_one_tensor(self, left: Term, right: Term) -> bool:
        """Whether the model would find that two terms, which are not one object, are."""
        raise NotImplementedError

    def operands(self, node: Node) -> list[Any]:
        return [self.operand(value, node) for value in node.inputs]

    def operand(self, value: Value, user: Node) -> Any:
        return self.values[value] if value in self.values else self.capture(value, user)

    def trace(self, node: Node) -> None:
        if node.kind == "prim::Constant":
            return  # captured at its uses
        outputs = self.results_of(node, self.operands(node))
        require(len(outputs) == len(node.outputs), "it has another number of results")
        self.values.update(zip(node.outputs, outputs, strict=True))

    def results_of(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        match node.kind:
            case "prim::If":
                return self._trace_block(node.blocks[0 if self._is_true(node, inputs[0]) else 1])
            case "prim::Loop":
                return self._trace_loop(node, *inputs)
            case "prim::ListConstruct":
                return [inputs]
            case "prim::TupleConstruct":
                return [tuple(inputs)]
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return list(inputs[0])
            case "prim::TupleIndex":
                return [inputs[0][fixed(inputs[1])]]
            case "prim::isinstance":
                example = mapped(_example, inputs[0])
                return [any(is_instance(example, type_) for type_ in node.tys("types"))]
            case "prim::Uninitialized":
                return [None]
            case "prim::Collect":
                return [_Collected(self.lowering.contents(inputs[1]))]
            case "aten::__is__" | "aten::__isnot__":
                return [self._are_one(*inputs) == (node.kind == "aten::__is__")]
            case kind if kind in _CASTS and inputs[0] is not None:
                return inputs
        result = self._call(node, inputs)
        return [result] if len(node.outputs) == 1 else result or ()

    def _call(self, node: Node, inputs: list[Any]) -> Any:
        operator = node.maybe_operator
        if operator is None or operator.effects.opaque or node.is_nondeterministic:
            raise Refusal("it has no pure kernel")
        require(not operator.takes_context or operator.effects.only_if, "it reads the run's state")
        if node.kind in _TYPE_QUERIES and isinstance(inputs[0], Nested):
            return node.kind == "prim::is_nested" or node.kernel(_example(inputs[0].term))
        if node.kind in _TYPE_QUERIES and isinstance(inputs[0], Term):
            return node.kernel(_example(inputs[0]))
        if inputs and isinstance(node.input(0).type, ListType):
            if node.kind in _LIST_OPERATORS:
                return _rearranged(node, inputs)
            if node.kind in ("aten::eq", "aten::ne") and _are_sizes(inputs):
                is_equal = len(inputs[0]) == len(inputs[1]) and all(map(same, *inputs))
                return is_equal == (node.kind == "aten::eq")
        return self.lowering.call(operator, inputs, node.kernel)

    def _are_one(self, left: Any, right: Any) -> bool:
        if left is None or right is None:
            return left is right
        require(isinstance(left, Term) and isinstance(right, Term), "it compares identities")
        return left is right or self.are_one_tensor(left, right)

    def _is_true(self, branch: Node, condition: Any) -> bool:
        """An assertion about data is taken to hold. The group declines a call where it does not."""
        raises = [any(x.kind == "prim::RaiseException" for x in b.nodes) for b in branch.blocks]
        if not isinstance(condition, Number) or self.is_in_loop or raises[0] == raises[1]:
            return bool(condition)
        holds = condition.term if raises[1] else ~condition.term
        self.checks = (*self.checks, checked(holds, holds, "an assertion of the model fails"))
        return raises[1]

    def _trace_block(self, block: Block) -> list[Any]:
        for node in block.nodes:
            self.trace(node)
        return self.operands(block.return_node)

    def _trace_loop(self, node: Node, count: Any, goes_on: Any, *initial: Any) -> Sequence[Any]:
        """A short loop that cannot stay one, such as one over a list, is unrolled."""
        require(_depth_of(node) <= _DEEPEST_LOOPS, "the loops nest too deeply")
        was_in_loop, self.is_in_loop = self.is_in_loop, True
        try:
            return self.trace_counted_loop(node, count, list(map(self.lowering.contents, initial)))
        except Refusal as refusal:
            if isinstance(count, Polynomial) and count.example == 0 and same(count, 0):
                count = 0
            limit = _most_trips(node)
            if not isinstance(count, int) or (is_counted_loop(node) and count > limit) or limit < 0:
                raise
            reason = str(refusal)
        finally:
            self.is_in_loop = was_in_loop
        (body,), state = node.blocks, list(initial)
        for index in range(count):
            if not goes_on:
                break
            require(index < limit, reason)
            self.values.update(zip(body.inputs, [index, *state], strict=True))
            goes_on, *state = self._trace_block(body)
        return state

    def trace_counted_loop(self, node: Node, count: Size, initial: list[Any]) -> list[Term]:
        """A counted loop over tensors that keep their types. Its lists begin as None."""
        require(is_counted_loop(node) and isinstance(count, Size), "it is not a counted loop")
        is_list = [v.type is ANY and x is None for v, x in zip(node.outputs, initial, strict=True)]
        order = sorted(range(len(initial)), key=is_list.__getitem__)
        tensors = [initial[place] for place in order if not is_list[place]]
        require(tensors or any(is_list), "it carries nothing")
        require(all(isinstance(x, Term) for x in tensors), "it carries values that are not tensors")
        (body,), index = node.blocks, self.conditions.new_loop_index()
        carried = carry(index, tensors)
        current = dict(zip(order, carried, strict=False))
        inputs = [size_of(index), *map(current.get, range(len(initial)))]
        self.values.update(zip(body.inputs, inputs, strict=True))
        _, *ends = map(self.lowering.contents, self._trace_block(body))
        updates, lists = ([ends[p] for p in order if is_list[p] == flag] for flag in (False, True))
        require(all(isinstance(x, _Collected) for x in lists), "an iteration collects nothing")
        results = finish_loop(index, count, carried, updates, [x.item for x in lists])
        return [results[order.index(place)] for place in range(len(initial))]


def _depth_of(node: Node) -> int:
    inner = (_depth_of(each) for block in node.blocks for each in block.nodes)
    return (node.kind == "prim::Loop") + max(inner, default=0)


def _most_trips(loop: Node) -> int:
    """That are worth unrolling. It is negative for a loop that collects, which must stay one."""
    kinds = [node.kind for node in loop.blocks[0].walk()]
    if "prim::Collect" in kinds:
        return -1
    trips = _MOST_TRIPS if is_counted_loop(loop) else _MOST_UNCOUNTED_TRIPS
    return max(min(trips, _MOST_UNROLLED_NODES // (len(kinds) + 1)), 1)


def _example(held: Any) -> Any:
    """A value of the same type."""
    if isinstance(held, Term):
        return np.empty([0] * held.ndim, held.dtype)
    if isinstance(held, Number):
        return held.term.dtype.type(0).item()
    return 0 if isinstance(held, Polynomial) else held


def _are_sizes(lists: list[Any]) -> bool:
    return all(isinstance(item, Size) for item in leaves(lists))


def _rearranged(node: Node, inputs: list[Any]) -> Any:
    count = 2 if node.kind == "prim::WithItem" else len(inputs)  # its item may be anything
    require(not any(isinstance(x, Number) for x in inputs[:count]), "its index depends on data")
    options = [fixed(x) if isinstance(x, Polynomial) else x for x in inputs[:count]]
    try:
        return node.kernel(*options, *inputs[count:])
    except Exception as error:
        raise Refusal(f"it fails: {error}") from None
