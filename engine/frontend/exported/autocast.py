"""The casts of an autocast block, whose exported body holds none.

The file records the dtype of every result. Autocast gets that dtype by casting the operands to it.
"""

from typing import Any

from ...ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, code_of_dtype
from . import document
from .operands import Operand, names_in
from .writer import GraphWriter

_ELIGIBLE = (FLOAT16, BFLOAT16, FLOAT32)


def cast_operands(
    out: GraphWriter, node: document.Node, graph: document.Graph, args: list[Operand]
) -> list[Operand]:
    results = [graph.tensor_values.get(name) for name in names_in(node.outputs)]
    if not results or results[0] is None or _sets_its_own_dtype(node):
        return args
    dtype = document.dtype_of(results[0].dtype)
    # A norm takes half-precision input with float32 weights as they are.
    if dtype not in _ELIGIBLE or (dtype != FLOAT32 and "_norm" in node.target):
        return args

    def cast(tensor: Any, operand: Operand) -> Operand:
        meta = graph.tensor_values.get(tensor.name) if tensor else None
        if meta is None or document.dtype_of(meta.dtype) not in {*_ELIGIBLE} - {dtype}:
            return operand
        if not meta.sizes and dtype != FLOAT32:  # as a number would, it leaves the dtype alone
            return operand
        return out.call("aten::to", operand, code_of_dtype(dtype))

    return [
        list(map(cast, each.arg.as_tensors, operand))
        if each.arg.as_tensors and isinstance(operand, list)
        else cast(each.arg.as_tensor, operand)
        for each, operand in zip(node.inputs, args, strict=True)
    ]


def _sets_its_own_dtype(node: document.Node) -> bool:
    return any(each.arg.as_scalar_type is not None for each in node.inputs)
