"""Runs a group's nodes on symbolic inputs, which records a program."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir import Block, Graph, Node, Value, constant_of, is_constant
from ....ir.dtypes import FLOAT64
from ....ir.types import BOOL, FLOAT, INT, TensorType
from ...cost import typical_int, typical_shape
from ..program.builder import Builder
from ..program.constants import constant_view
from ..program.errors import MismatchError, NotLowerableError
from ..program.sizes import Polynomial, Size, Variable, size_of
from ..program.statements import ELEMENT_TYPES, Program, RuntimeFloat
from ..program.views import Storage, View
from .loops import LoopBuilder
from .registry import apply_rule, has_rule, require

# For each input of a group: a tensor's shape, or a number.
Examples = Sequence[Any]
Input = View | RuntimeFloat | Size

_DEEPEST_LOOPS = 6  # scheduling a nest costs the cube of its depth
_ALWAYS_TAKEN = {
    "prim::Collect",
    "prim::Expect",
    "prim::ListConstruct",
    "prim::ListUnpack",
    "prim::StackCollected",
}


def trace(group: Graph, examples: Examples) -> Program:
    """A program for inputs that are like the examples."""
    inputs = list(map(_symbolic_input, group.inputs, examples))
    tracer = _Tracer()
    program = tracer.run(group, inputs)
    assume = tracer.builder.assume
    if not assume.found_equal_variables:
        return program
    # With one name for sizes that must be equal, more shapes match and more statements fuse.
    for position, item in enumerate(inputs):
        if isinstance(item, View):
            shape = [assume.simplest(size) for size in item.shape]
            inputs[position] = View.of_new_buffer(item.dtype, shape, Storage.INPUT)
        elif isinstance(item, Polynomial):
            inputs[position] = assume.simplest(item)
    return _Tracer().run(group, inputs)


def typical_inputs(group: Graph, some_int: int) -> Examples:
    return [_typical(value, some_int) for value in group.inputs]


def refusal_of(node: Node) -> str | None:
    """Tries to lower the node alone, at its typical shapes."""
    try:
        for value in (*node.inputs, *node.outputs):
            if isinstance(value.type, TensorType):
                _check_tensor_type(value.type)
        if node.kind == "prim::Loop":
            _check_loop(node)
        elif node.kind not in _ALWAYS_TAKEN:
            _Tracer().lower(node, [_stand_in(value) for value in node.inputs])
    except NotLowerableError as error:
        return str(error)
    except MismatchError as error:
        # The values of ints are only guessed here, so a mismatch says nothing against the node.
        return None if any(map(_holds_unknown_int, node.inputs)) else str(error)
    return None


class _Tracer:
    def __init__(self) -> None:
        self.builder = Builder()
        self._values: dict[Value, Any] = {}

    def run(self, group: Graph, inputs: list[Input]) -> Program:
        for item in inputs:
            for size in item.shape if isinstance(item, View) else ():
                self.builder.assume.require_ordered(1, size)
        outputs = [self._as_output(result) for result in self._run_block(group.block, inputs)]
        return Program(inputs, self.builder.steps, outputs, self.builder.assume.conditions)

    def lower(self, node: Node, arguments: list[Any]) -> Sequence[Any]:
        if node.kind == "prim::Constant":
            return [_constant(constant_of(node.output()))]
        if node.kind == "prim::Loop":
            return self._lower_loop(node, arguments[0], arguments[2:])
        dtype = getattr(node.output(0).type, "dtype", None) if node.outputs else None
        if dtype is not None:
            self.builder.dtype = dtype
        result = apply_rule(self.builder, node, arguments)
        if node.kind == "prim::ListUnpack" or len(node.outputs) != 1:
            self.builder.assume.require_equal(len(result), len(node.outputs))
            return list(result)
        if dtype is not None:
            _check_result(result, node.output())
        return [result]

    def _run_block(self, block: Block, inputs: Sequence[Any]) -> list[Any]:
        self._values.update(zip(block.inputs, inputs, strict=True))
        for node in block.nodes:
            results = self.lower(node, [self._values[value] for value in node.inputs])
            self._values.update(zip(node.outputs, results, strict=True))
        return [self._values[value] for value in block.outputs]

    def _lower_loop(self, node: Node, count: Size, initial: list[View | None]) -> list[View]:
        _check_loop(node)
        loop = LoopBuilder(self.builder, count, initial)
        _, *updated = self._run_block(node.blocks[0], [loop.index, *loop.current])
        return loop.finish(updated)

    def _as_output(self, result: View | Size) -> View | Size:
        if not isinstance(result, View):
            require(type(result) in (int, Polynomial), "an output is neither a tensor nor an int")
            return result
        buffer = result.buffer
        is_whole = result.is_contiguous and result.offset == 0 and result.numel == buffer.length
        if not is_whole or buffer.storage is not Storage.SCRATCH:
            result = self.builder.copy(result, self.builder.allocate(result.dtype, result.shape))
        result.buffer.storage = Storage.OUTPUT
        return result


def _symbolic_input(value: Value, example: Any) -> Input:
    if value.type is INT:
        return size_of(Variable(example))
    if value.type is FLOAT:
        return RuntimeFloat(View.of_new_buffer(FLOAT64, (), Storage.INPUT))
    type_ = value.type
    if not isinstance(type_, TensorType):
        raise NotLowerableError(f"an input is a {type_} that is not a constant")
    _check_tensor_type(type_)
    assert type_.dtype is not None and type_.sizes is not None
    # A size of 1 is taken to stay so, since it may be broadcast.
    shape = [
        size if known is not None or size == 1 else size_of(Variable(size))
        for known, size in zip(type_.sizes, example, strict=True)
    ]
    return View.of_new_buffer(type_.dtype, shape, Storage.INPUT)


def _typical(value: Value, some_int: int) -> Any:
    if isinstance(value.type, TensorType):
        return typical_shape(value)
    known = typical_int(value)
    return some_int if known is None else known


def _stand_in(value: Value) -> Any:
    if is_constant(value):
        return _constant(constant_of(value))
    if value.node.kind == "prim::ListConstruct":
        return [_stand_in(item) for item in value.node.inputs]
    if value.type is BOOL and has_rule(value.node.kind):
        return True
    return _symbolic_input(value, _typical(value, 1))


def _holds_unknown_int(value: Value) -> bool:
    if value.node.kind == "prim::ListConstruct":
        return any(map(_holds_unknown_int, value.node.inputs))
    return value.type is INT and not is_constant(value)


def _constant(held: Any) -> Any:
    if isinstance(held, list):
        return [_constant(item) for item in held]
    if isinstance(held, np.ndarray):
        _check_tensor_type(TensorType.of(held))
        return constant_view(held)
    return held


def _check_tensor_type(type_: TensorType) -> None:
    require(type_.dtype is not None and type_.rank is not None, "a tensor's type is not known")
    require(type_.dtype in ELEMENT_TYPES, f"it has no lowering for {type_.dtype}")
    require(0 not in (type_.typical_shape or type_.shape or ()), "a tensor is empty")


def _check_result(result: View, output: Value) -> None:
    """The profile is a second opinion on each rule."""
    assert isinstance(output.type, TensorType)
    agrees = (result.dtype, result.rank) == (output.type.dtype, output.type.rank)
    require(agrees, "its result would have another type than the profiled one")


def _loop_depth(loop: Node) -> int:
    inner = (node for node in loop.blocks[0].nodes if node.kind == "prim::Loop")
    return 1 + max(map(_loop_depth, inner), default=0)


def _check_loop(loop: Node) -> None:
    require(_loop_depth(loop) <= _DEEPEST_LOOPS, "the loops nest too deeply")
    conditions = loop.input(1), loop.blocks[0].outputs[0]
    require(all(constant_of(value) is True for value in conditions), "the loop is not counted")
    for value in loop.blocks[0].outputs[1:]:
        is_tensors = isinstance(value.type, TensorType) or value.node.kind == "prim::Collect"
        require(is_tensors, "the loop carries a value that is no tensor")
