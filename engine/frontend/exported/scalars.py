"""Arithmetic on sizes and other numbers, and the assertions that the export made about them."""

from collections.abc import Sequence

from ...ir.types import BOOL, FLOAT, INT
from .operands import Operand, type_of_operand
from .translation import Call, declared_type, translates
from .writer import GraphWriter

_SAME_NAME = "add sub mul floordiv pow neg eq ne lt le gt ge"
_KINDS = {
    **{f"_operator.{name}": f"aten::{name}" for name in _SAME_NAME.split()},
    "_operator.truediv": "aten::div",
    "_operator.mod": "aten::remainder",
    "_operator.and_": "aten::__and__",
    "_operator.or_": "aten::__or__",
    "_operator.lshift": "aten::__lshift__",
    "_operator.rshift": "aten::__rshift__",
    "torch.sym_not": "aten::__not__",
    "torch.sym_max": "prim::max",
    "torch.sym_min": "prim::min",
    "torch.sym_sqrt": "aten::sqrt",
    "torch._sym_sqrt": "aten::sqrt",
}
_TAKE_BOOLS = ("aten::__and__", "aten::__or__", "aten::__not__")


@translates(*_KINDS)
def arithmetic(out: GraphWriter, call: Call) -> Sequence[Operand]:
    kind, operands = _KINDS[call.kind], call.args
    if kind not in _TAKE_BOOLS:
        operands = [out.value(o, INT) if type_of_operand(o) is BOOL else o for o in operands]
    return [out.call(kind, *operands)]


@translates("_operator.pos", "math.trunc", "torch.sym_int", "torch.sym_float")
@translates("aten::item", "aten::_local_scalar_dense")
def conversion(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    """The type that the result is declared with says it all."""
    match call.args, list(map(declared_type, call.node.outputs)):
        case [operand], [type_] if type_ in (INT, FLOAT, BOOL):
            return [out.value(operand, type_)]
    return None


@translates("torch.sym_ite")
def choice(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args, list(map(declared_type, call.node.outputs)):
        case [test, then, otherwise], [type_]:
            options = [out.value(option, type_) for option in (then, otherwise)]
            branch = out.insert("prim::If", [out.value(test, BOOL)], [type_])
            for option in options:
                branch.add_block().register_output(option)
            return branch.outputs
    return None


@translates("aten::_assert_scalar")
def assertion(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [condition, str(message)]:
            out.require(condition, message)
            return []
    return None


@translates("aten::sym_constrain_range", "aten::sym_constrain_range_for_size")
def range_assertion(out: GraphWriter, call: Call) -> Sequence[Operand]:
    named = ({"min": 0} if call.kind.endswith("size") else {}) | call.named
    for name, kind, words in (("min", "aten::ge", "at least"), ("max", "aten::le", "at most")):
        if isinstance(bound := named.get(name), int):
            is_within = out.call(kind, named.get("size"), bound)
            out.require(is_within, f"a size that depends on the data must be {words} {bound}")
    return []


@translates("aten::_assert_tensor_metadata")
def metadata_assertion(out: GraphWriter, call: Call) -> Sequence[Operand]:
    """It follows from the dtypes and sizes of the arguments, which every call checks."""
    return []
