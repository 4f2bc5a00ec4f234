"""Operators behind the language itself: identity, errors, printing, enums, devices and modes."""

import operator
from typing import Any, NoReturn

from ...errors import ExecutionError
from ...ir.context import KernelContext
from ...ir.dtypes import BFLOAT16, FLOAT16, code_of_dtype
from ...ir.objects import Device
from ...ir.operators import Effects
from ...ir.sharing import check_unshared_size
from ..registry import op

_OPAQUE = Effects(opaque=True)

op("aten::__is__(t1 self, t2 obj) -> bool", expression="{0} is {1}")(operator.is_)
op("aten::__isnot__(t1 self, t2 obj) -> bool", expression="{0} is not {1}")(operator.is_not)


@op("prim::unchecked_unwrap_optional(t(a)? optional) -> t(a)", expression="{0}")
def unchecked_unwrap(value: Any) -> Any:
    return value


@op("aten::_unwrap_optional(t(a)? optional) -> t(a)")
def unwrap(value: Any) -> Any:
    if value is None:
        raise ExecutionError("Unwrapping null optional")
    return value


@op("prim::id(t x) -> int", effects=_OPAQUE)
def identity_of(value: Any) -> int:
    return 0 if value is None else id(value)


@op("aten::hash.generic(t value) -> int")
def hash_of(value: Any) -> int:
    check_unshared_size(value)  # It also refuses nesting that would overflow the C stack.
    return int(value) if isinstance(value, int) else hash(value)


@op("prim::RaiseException(str msg, str? cls=None) -> ()", effects=_OPAQUE)
def raise_exception(message: str, class_name: str | None) -> NoReturn:
    name = (class_name or "").removeprefix("builtins.")
    raise ExecutionError(f"{name}: {message}" if name else message)


# Schemas cannot say "any enum", so the frontend sets the type of the value.
op("prim::EnumName(t enum) -> str", expression="{0}.name")(operator.attrgetter("name"))
op("prim::EnumValue(t enum) -> Any", expression="{0}.value")(operator.attrgetter("value"))

op("aten::device(str a) -> Device")(Device.parse)
op("prim::type(Device self) -> str")(operator.attrgetter("type"))
op("prim::index(Device self) -> int?")(operator.attrgetter("index"))


@op("aten::device.with_index(str type, int index) -> Device")
def indexed_device(kind: str, index: int) -> Device:
    return Device.parse(f"{kind}:{index}")


@op("aten::is_grad_enabled() -> bool", effects=_OPAQUE, takes_context=True)
def is_grad_enabled(context: KernelContext) -> bool:
    return context.grad_enabled


@op("aten::set_grad_enabled(bool val) -> ()", effects=_OPAQUE, takes_context=True)
def set_grad_enabled(context: KernelContext, enabled: bool) -> None:
    context.grad_enabled = enabled


@op("aten::is_scripting() -> bool")
def is_scripting() -> bool:
    return True


@op(
    "aten::is_autocast_enabled() -> bool",
    "aten::is_autocast_cpu_enabled() -> bool",
    "aten::_get_tracing_state() -> bool",
    "aten::has_torch_function(...) -> bool",
)
def is_eager_feature_active(*values: Any) -> bool:
    return False


@op("aten::get_autocast_dtype(str device_type) -> int")
def autocast_dtype(device_type: str) -> int:
    return code_of_dtype(BFLOAT16 if device_type == "cpu" else FLOAT16)
