"""Python's builtin functions, and those of torch that are no operator."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...errors import IRError
from ...ir import Value, constant_of, is_constant
from ...ir.objects import Device
from ...ir.types import BOOL, FLOAT, INT, STR, TENSOR, FutureType, ListType, Type
from .attributes import set_attribute
from .calls import BUILTINS, builtin
from .conditions import truth
from .conversions import coerce
from .emitter import Emitter
from .invocation import call_method, has_method
from .iterables import length_of
from .overloads import Arguments, apply, call_operator

_SAME_NAME = ("all", "any", "bin", "chr", "divmod", "hash", "hex", "oct", "ord", "pow", "round")
_OPERATORS = {
    **{name: f"aten::{name}" for name in (*_SAME_NAME, "sorted")},
    "print": "prim::Print",
    "id": "prim::id",
    "math.remainder": "aten::mathremainder",
    "complex": "aten::Complex",
    "torch.autograd.grad": "aten::grad",
    "torch.autograd.backward": "aten::backward",
    "warnings.warn": "aten::warn",
    "torch.jit._unwrap_optional": "aten::_unwrap_optional",
}
_ANSWERS = {
    "torch.jit.is_scripting": True,
    "torch.is_scripting": True,
    "torch.jit.is_tracing": False,
    "torch.onnx.is_in_onnx_export": False,
    "torch.cuda.is_available": False,
}
_CONVERSIONS: dict[str, tuple[Type, str]] = {
    "int": (INT, "aten::Int"),
    "float": (FLOAT, "aten::Float"),
    "str": (STR, "aten::str"),
}


def _operator(kind: str, emitter: Emitter, arguments: Arguments) -> Value:
    return call_operator(emitter.builder, kind, arguments)


def _answer(answer: bool, emitter: Emitter, arguments: Arguments) -> Value:
    return emitter.builder.constant(answer)


def _exactly(count: int, emitter: Emitter, arguments: Arguments) -> Sequence[Value]:
    if len(arguments.positional) != count or arguments.named:
        emitter.fail(f"this function takes {count} positional argument{'s' * (count != 1)}")
    return arguments.positional


def _convert(name: str, emitter: Emitter, arguments: Arguments) -> Value:
    (value,), (type_, kind) = _exactly(1, emitter, arguments), _CONVERSIONS[name]
    if value.type is type_:
        return value
    if has_method(value, f"__{name}__"):
        return call_method(emitter.builder, value, f"__{name}__", Arguments([]))
    if type_ is FLOAT and value.type is STR and constant_of(value) in ("inf", "-inf", "nan"):
        return emitter.builder.constant(float(constant_of(value)))
    return apply(emitter.builder, kind, value)


def _extreme(name: str, emitter: Emitter, arguments: Arguments) -> Value:
    values = _exactly(len(arguments.positional) or 1, emitter, arguments)
    kind = f"aten::{name}" if all(v.type == TENSOR for v in values) else f"prim::{name}"
    result = apply(emitter.builder, kind, *values[:2])
    for value in values[2:]:
        result = apply(emitter.builder, kind, result, value)
    return result


BUILTINS.update({path: partial(_operator, kind) for path, kind in _OPERATORS.items()})
BUILTINS.update({path: partial(_answer, answer) for path, answer in _ANSWERS.items()})
BUILTINS.update({name: partial(_convert, name) for name in _CONVERSIONS})
BUILTINS.update({name: partial(_extreme, name) for name in ("min", "max")})


@builtin("bool")
def to_bool(emitter: Emitter, arguments: Arguments) -> Value:
    return truth(emitter, *_exactly(1, emitter, arguments))


@builtin("len")
def length(emitter: Emitter, arguments: Arguments) -> Value:
    return length_of(emitter.builder, *_exactly(1, emitter, arguments))


@builtin("abs")
def absolute(emitter: Emitter, arguments: Arguments) -> Value:
    (value,) = _exactly(1, emitter, arguments)
    return apply(emitter.builder, "aten::abs" if value.type == TENSOR else "prim::abs", value)


@builtin("sum")
def total(emitter: Emitter, arguments: Arguments) -> Value:
    builder, (items,) = emitter.builder, _exactly(1, emitter, arguments)
    if items.type == ListType(TENSOR):
        items = apply(builder, "aten::stack", apply(builder, "aten::broadcast_tensors", items))
        return apply(builder, "aten::sum", items, builder.constant(0))
    return apply(builder, "aten::sum", items)


@builtin("torch.is_tensor")
def is_tensor(emitter: Emitter, arguments: Arguments) -> Value:
    test = emitter.builder.insert("prim::isinstance", _exactly(1, emitter, arguments), [BOOL])
    return test.tys_("types", [TENSOR]).output()


@builtin("torch.Size")
def size(emitter: Emitter, arguments: Arguments) -> Value:
    (sizes,) = _exactly(1, emitter, arguments)
    return coerce(emitter.builder, sizes, ListType(INT), "a size")


@builtin("torch.device")
def device(emitter: Emitter, arguments: Arguments) -> Value:
    match arguments.positional:
        case [name] if name.type is STR and is_constant(name):
            try:
                return emitter.builder.constant(Device.parse(constant_of(name)))
            except IRError as error:
                emitter.fail(str(error))
    return call_operator(emitter.builder, "aten::device", arguments)


@builtin("torch.jit.wait", "torch.jit._wait", "torch.wait")
def wait(emitter: Emitter, arguments: Arguments) -> Value:
    (future,) = _exactly(1, emitter, arguments)
    if not isinstance(future.type, FutureType):
        emitter.fail(f"only a Future can be waited for, not {future.type.annotation}")
    return emitter.builder.emit("aten::wait", [future], future.type.element)


@builtin(*(f"torch.ops.profiler._record_function_{end}" for end in ("enter", "enter_new", "exit")))
def profiler_mark(emitter: Emitter, arguments: Arguments) -> Value:
    """There is no torch profiler to tell. The result stands for the handle of a range."""
    return emitter.builder.constant(np.zeros(()))


@builtin("torch.nn.Parameter", "torch.nn.Buffer", "torch.nn.ModuleList", "torch.nn.ModuleDict")
def module_state(emitter: Emitter, arguments: Arguments) -> Value:
    """These only mark what a module holds, and nothing is trained here."""
    return _exactly(1, emitter, Arguments(arguments.positional[:1]))[0]


@builtin("torch.nn.Module.register_buffer", "torch.nn.Module.register_parameter")
def register_state(emitter: Emitter, arguments: Arguments) -> Value:
    module, name, value = _exactly(3, emitter, Arguments(arguments.positional))
    if name.type is not STR or not is_constant(name):
        emitter.fail("the name must be a constant string")
    set_attribute(emitter, module, constant_of(name), value)
    return emitter.builder.constant(None)
