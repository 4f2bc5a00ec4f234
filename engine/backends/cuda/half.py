"""Half precision: products run in float16, while sums, norms and the rest keep float32."""

from ...ir import Block, Graph, Node, Value
from ...ir.dtypes import FLOAT16, FLOAT32, DType, Tensor
from ...ir.extract import with_nested
from ...ir.types import TensorType
from .operators import PRODUCTS, aten_kinds, dtype_of
from .weights import derive, recipe_of

_IN_HALF = PRODUCTS | {"aten::scaled_dot_product_attention", "cuda::conv_relu"}
# These take their first input as it comes, which saves casts between two products.
_EITHER_WAY = aten_kinds("reshape flatten transpose permute contiguous relu gelu silu max_pool2d")
_EITHER_WAY |= {"cuda::split_features"}


def use_half_precision(graph: Graph) -> None:
    """The group's inputs and outputs keep their dtypes."""
    halved: set[Value] = set()  # typed as float32, but now computed in float16
    casts: dict[tuple[Value, Block | None], Value] = {}

    def cast_input(node: Node, offset: int, dtype: DType) -> None:
        value = node.input(offset)
        key = value, node.owning_block
        if key not in casts:
            casts[key] = _cast(value, dtype, before=node)
        node.replace_input(offset, casts[key])

    for node in list(with_nested([*graph.nodes, graph.return_node])):
        follows_half = node.kind in _EITHER_WAY and node.input(0) in halved
        is_half = node.kind in _IN_HALF or follows_half
        for offset, value in enumerate(node.inputs):
            if dtype_of(value) == FLOAT32 and is_half != (value in halved):
                cast_input(node, offset, FLOAT16 if is_half else FLOAT32)
        if is_half:
            halved.update(value for value in node.outputs if dtype_of(value) == FLOAT32)


def _cast(value: Value, dtype: DType, before: Node) -> Value:
    if (recipe := recipe_of(value)) is not None:
        return derive(value, _halved, recipe)
    graph = before.owning_graph
    with graph.inserting_at(before):
        return graph.insert_typed("aten::to", [value], [TensorType(dtype)]).output()


def _halved(weight: Tensor) -> Tensor:
    return weight.astype(FLOAT16)
