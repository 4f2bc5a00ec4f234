"""Sizes, lists and conditions. None of them becomes an ONNX operator."""

from typing import Any

from ..builder import OnnxBuilder, Operand
from ..sizes import Number, Size, Symbol, product, require, same
from ..table import lowers

# On plain numbers these run in the size program, through the engine's own kernels.
_NAMES = """add sub mul div floordiv remainder neg pow sqrt floor ceil eq ne lt le gt ge
    __and__ __or__ __xor__ __not__ Int Float Bool"""
NUMBER_OPERATORS = {f"aten::{name}" for name in _NAMES.split()} | {"prim::min", "prim::max"}


@lowers("aten::size")
def size(onnx: OnnxBuilder, x: Operand, dim: int) -> Size:
    return x.shape[x.axis(dim)]


@lowers("aten::numel")
def numel(onnx: OnnxBuilder, x: Operand) -> Size:
    return product(x.shape)


@lowers("prim::NumToTensor")
def number_to_tensor(onnx: OnnxBuilder, number: Number) -> Operand:
    return onnx.tensor(number, onnx.dtype)


@lowers("prim::ListConstruct")
def list_construct(onnx: OnnxBuilder, *items: Any) -> list[Any]:
    return list(items)


@lowers("prim::ListUnpack")
def list_unpack(onnx: OnnxBuilder, items: list[Any]) -> list[Any]:
    require(len(items) == len(onnx.node.outputs), "the list has another length")
    return items


@lowers("prim::Expect")
def expect(onnx: OnnxBuilder, condition: bool | Symbol) -> tuple[()]:
    require(condition, "a branch went the other way")
    return ()


@lowers("prim::AsInPlace")
def as_in_place(onnx: OnnxBuilder, result: Operand, target: Operand) -> Operand:
    require(result.rank == target.rank, "the result does not fit its target")
    for sizes in zip(result.shape, target.shape, strict=True):
        same(*sizes)
    return result.to(target.dtype)
