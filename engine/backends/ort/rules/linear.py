"""Matrix products."""

from ....ir.dtypes import FLOAT32
from ..builder import OnnxBuilder, Operand
from ..sizes import Number, broadcast_shapes, require, same
from ..table import lowers
from ..tensors import as_matrix, require_broadcastable, require_dtype, reshape, swap_axes


def gemm(x: Operand, weight: Operand, bias: Operand | None) -> Operand:
    """`x @ weight.T + bias` for any rank of `x`. ONNX Runtime packs a constant weight once."""
    columns, inner = weight.shape
    rows = as_matrix(reshape(x, (*x.shape[:-1], same(x.shape[-1], inner))))
    shape = (*x.shape[:-1], columns)
    if bias is not None and bias.shape != (columns,):
        require_broadcastable(bias.shape, shape)
        return gemm(x, weight, None) + bias
    is_stored_by_column = weight.is_constant and not weight.value().flags.c_contiguous
    if is_stored_by_column or weight.op == "Transpose":  # then this transpose is free
        weight, transposed = swap_axes(weight, 0, 1), 0
    else:
        transposed = 1
    result = x.builder.emit(
        "Gemm", rows, weight, bias, shape=(rows.shape[0], columns), transB=transposed
    )
    return reshape(result, shape)


def batched_product(x: Operand, y: Operand, scale: float = 1.0) -> Operand:
    """`scale * x @ y`, where both have two axes or more."""
    same(x.shape[-1], y.shape[-2])
    shape = (*broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    # Reading `y` transposed is free, which often saves a copy or makes it one of whole rows.
    order = y.attributes["perm"] if y.op == "Transpose" else ()
    transposed = order[-2:-1] == (y.rank - 1,)
    y = swap_axes(y, -1, -2) if transposed else y
    op = "com.microsoft:FusedMatMul"
    return x.builder.emit(op, x, y, shape=shape, alpha=scale, transB=int(transposed))


@lowers("aten::linear")
def linear(onnx: OnnxBuilder, x: Operand, weight: Operand, bias: Operand | None) -> Operand:
    require_dtype(onnx.dtype)
    require(weight.rank == 2, "the weight must be a matrix")
    return gemm(x, weight, bias)


@lowers("aten::matmul", "aten::mm", "aten::mv", "aten::dot")
def matmul(onnx: OnnxBuilder, x: Operand, y: Operand) -> Operand:
    require_dtype(onnx.dtype)
    if y.rank == 1:
        return reshape(gemm(x, reshape(y, (1, *y.shape)), None), x.shape[:-1])
    if y.rank == 2:
        return gemm(x, swap_axes(y, 0, 1), None)
    if x.rank == 1:
        return reshape(matmul(onnx, reshape(x, (1, *x.shape)), y), (*y.shape[:-2], y.shape[-1]))
    return batched_product(x, y)


@lowers("aten::bmm")
def bmm(onnx: OnnxBuilder, x: Operand, y: Operand) -> Operand:
    same(x.shape[0], y.shape[0])
    return matmul(onnx, x, y)


@lowers("aten::addmm", "aten::baddbmm")
def add_product(
    onnx: OnnxBuilder, addend: Operand, x: Operand, y: Operand, beta: Number, alpha: Number
) -> Operand:
    require(all(isinstance(n, int | float) for n in (alpha, beta)), "the factors must be constants")
    require(alpha != 0, "torch would not read the matrices")
    if x.rank == 2 and beta == alpha == 1 and onnx.dtype == FLOAT32:
        return gemm(x, swap_axes(y, 0, 1), addend)
    result = matmul(onnx, x, y) if x.rank == 2 else bmm(onnx, x, y)
    require_broadcastable(addend.shape, result.shape)
    result = result if alpha == 1 else result * alpha
    if beta == 0:  # torch then ignores even a NaN in the addend
        return result
    return result + (addend if beta == 1 else addend * beta)
