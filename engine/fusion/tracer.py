"""Partial evaluation: replays the nodes of a graph into a specialised one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..ir import Block, Node, Value, constant_of, is_constant
from ..ir.objects import is_instance
from ..ir.types import ANY, INT, NONE, TensorType
from ..passes.editing import is_counted_loop
from .builder import Builder
from .operators import OperatorSpecializer
from .samples import Sampler, Untraceable, materialized

_CASTS = ("prim::unchecked_cast", "prim::unchecked_unwrap_optional", "aten::_unwrap_optional")


@dataclass
class Checkpoint:
    nodes: int
    values: int


class Tracer:
    """Subclasses say where the values come from that the traced nodes do not define."""

    def __init__(self, sampler: Sampler, admits: Callable[[Node], bool]) -> None:
        self.builder = Builder()
        self.operators = OperatorSpecializer(self.builder, sampler, admits)
        self.values: dict[Value, Value] = {}

    def capture(self, value: Value, user: Node) -> Value:
        if not is_constant(value):
            raise Untraceable(f"{value} is not known")
        return self.builder.constant(constant_of(value), value.type)

    def is_private(self, value: Value) -> bool:
        """Whether nobody could tell if this value were shared or laid out differently."""
        return False

    def call_operator(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        types = [value.type for value in node.outputs]
        is_reshape = node.kind == "aten::view" and node.has_named_input("size")  # one kernel
        kind = "aten::reshape" if is_reshape else node.kind
        return self.operators.call(kind, inputs, types, all(map(self.is_private, node.outputs)))

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.builder.mark(), len(self.values))

    def restore(self, checkpoint: Checkpoint) -> None:
        self.builder.roll_back(checkpoint.nodes)
        while len(self.values) > checkpoint.values:
            self.values.popitem()

    def operands(self, node: Node) -> list[Value]:
        return [self.values.get(value) or self.capture(value, node) for value in node.inputs]

    def trace(self, node: Node) -> None:
        if node.kind == "prim::Constant":
            return  # captured at its uses
        inputs = self.operands(node)
        self.builder.origin = node
        outputs = self._results(node, inputs)
        if len(outputs) != len(node.outputs):
            raise Untraceable("it has another number of results on sample inputs")
        self.values.update(zip(node.outputs, outputs, strict=True))

    def _trace_block(self, block: Block) -> list[Value]:
        for node in block.nodes:
            self.trace(node)
        return self.operands(block.return_node)

    def _results(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        builder = self.builder
        match node.kind:
            case "prim::If":
                return self._trace_block(
                    node.blocks[0 if constant_of(builder.pin(inputs[0])) else 1]
                )
            case "prim::Loop":
                return self._trace_loop(node, inputs)
            case "prim::ListConstruct":
                return [builder.make_list(inputs, node.output().type)]
            case "prim::TupleConstruct":
                return [builder.make_tuple(inputs)]
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return builder.items(inputs[0])
            case "prim::TupleIndex":
                return [builder.items(inputs[0])[constant_of(builder.pin(inputs[1]))]]
            case "prim::isinstance":
                example = materialized(builder.example(inputs[0]))
                return [builder.constant(any(is_instance(example, t) for t in node.tys("types")))]
            case "prim::Uninitialized":
                return [builder.constant(None)]
            case "prim::Collect":
                return builder.insert(node.kind, inputs, [ANY]).outputs
            case "prim::StackCollected":
                return builder.insert(node.kind, inputs, [self._stacked_type(*inputs)]).outputs
            case "aten::is_grad_enabled":  # torch's attention layers all ask
                return [builder.pin(builder.insert_scalar(node.kind, [], False))]
            case "prim::Expect":
                builder.pin(inputs[0])
                return []
            case "prim::ExpectContiguous":
                return builder.insert(node.kind, inputs, []).outputs
            case kind if kind in _CASTS and inputs[0].type is not NONE:
                return inputs
        return self.call_operator(node, inputs)

    def _trace_loop(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        """A counted loop over tensors that keep their types from one iteration to the next."""
        builder, (body,), (count, condition, *initial) = self.builder, node.blocks, inputs
        if not is_counted_loop(node):
            raise Untraceable("it is not a counted loop")
        pairs = zip(node.outputs, initial, strict=True)
        types = [ANY if old.type is ANY and new.type is NONE else new.type for old, new in pairs]
        if not all(isinstance(type_, TensorType) or type_ is ANY for type_ in types):
            raise Untraceable("it carries values that are not tensors")
        loop = builder.insert("prim::Loop", [count, condition, *initial], types)
        block = loop.add_block()
        builder.note_scalar(block.add_input("", INT), 0, varies=True)
        for type_ in types:
            block.add_input("", type_)
        self.values.update(zip(body.inputs, block.inputs, strict=True))
        with builder.graph.inserting_at(block):
            results = self._trace_block(body)
        if [value.type for value in results[1:]] != types:
            raise Untraceable("the types of its carried values change")
        for value in results:
            block.register_output(value)
        return loop.outputs

    def _stacked_type(self, collected: Value, dim: Value, count: Value) -> TensorType:
        if collected.node.kind != "prim::Loop":
            raise Untraceable("its loop is not in the region")
        item = collected.node.blocks[0].outputs[collected.offset + 1].node.input(1)
        example, axis = self.builder.example(item), constant_of(dim)
        if not -example.ndim - 1 <= axis <= example.ndim:
            raise Untraceable("its dimension is out of range")
        shape = list(example.shape)
        shape.insert(axis % (example.ndim + 1), self.builder.example(count))
        is_static = is_constant(count) and item.type == TensorType(example.dtype, example.shape)
        sizes = tuple(shape) if is_static else (None,) * len(shape)
        return TensorType(example.dtype, sizes, typical_shape=tuple(shape))
