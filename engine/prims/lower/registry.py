"""The tables of rules.

A rule takes an operator's arguments as `operands.py` describes them, and returns its results in the
same terms. It raises `Refusal` for a form that it does not take. Only forms that NumPy has run
reach a rule, so it need not repeat the kernel's checks of dtypes, ranks and options. It must ask
for all that the kernel requires of sizes, since those change between calls.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from ...ir.operators import Operator
from ...ir.refusal import Refusal
from ...ir.types import holds_tensors
from ...ops.promotion import floating
from ..elementwise import convert
from ..term import Term
from .operands import as_wide, promoted

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    by_name: bool
    may_return_argument: bool

    def apply(self, operator: Operator, arguments: Sequence[Any]) -> Any:
        keywords = {}
        if self.by_name:
            names = [argument.name for argument in operator.schema.arguments]
            arguments, keywords = arguments[:1], dict(zip(names[1:], arguments[1:], strict=True))
        try:
            return self.function(*arguments, **keywords)
        except TypeError:
            if _binds(self.function, arguments, keywords):
                raise
            raise Refusal("this overload has no lowering") from None


_tensor_rules: dict[str, Rule] = {}
_scalar_rules: dict[str, Rule] = {}
_quantized_rules: dict[str, Rule] = {}


def lowers(
    names: str,
    by_name: bool = False,
    may_return_argument: bool = False,
    scalar: bool = False,
    quantized: bool = False,
) -> Callable[[F], F]:
    """Register a rule for the operators with these names, where `aten::` goes without saying.

    With `by_name`, arguments after the first come as keywords, which tells overloads apart. With
    `may_return_argument`, a rule that returns its first argument means that very object. With
    `scalar`, it is for the overloads that take and give no tensor, and with `quantized` for calls
    that take a quantized one.
    """

    def register(function: F) -> F:
        kinds = (name if "::" in name else f"aten::{name}" for name in names.split())
        table = _scalar_rules if scalar else _quantized_rules if quantized else _tensor_rules
        table.update(dict.fromkeys(kinds, Rule(function, by_name, may_return_argument)))
        return function

    return register


def pointwise(names: str, floats: bool = False, options: int = 0) -> Callable[[F], F]:
    """Register a formula. All its arguments become terms of one dtype, promoted as in torch.

    With `floats`, integers give float32. The last `options` arguments have no say in the dtype.
    """

    def register(formula: F) -> F:
        @wraps(formula)
        def rule(*arguments: Any) -> Term:
            count = len(arguments) - options
            dtype = promoted(*arguments[:count])
            dtype = floating(dtype) if floats else dtype
            operands = [as_wide(operand, dtype) for operand in arguments[:count]]
            rest = [as_wide(option, operands[0].dtype) for option in arguments[count:]]
            result = formula(*operands, *rest)
            return convert(result, dtype) if result.dtype == operands[0].dtype else result

        lowers(names)(rule)
        return formula

    return register


def rule_for(operator: Operator) -> Rule | None:
    return (_tensor_rules if touches_tensors(operator) else _scalar_rules).get(operator.schema.name)


def quantized_rule_for(operator: Operator) -> Rule | None:
    return _quantized_rules.get(operator.schema.name)


def rule_named(name: str) -> Callable[..., Any]:
    """For a rule that is written in terms of another."""
    return _tensor_rules[f"aten::{name}"].function


def touches_tensors(operator: Operator) -> bool:
    schema = operator.schema
    return any(holds_tensors(entry.type) for entry in (*schema.arguments, *schema.returns))


def lowered_kinds() -> list[str]:
    return sorted({*_tensor_rules, *_quantized_rules})


def _binds(function: Callable[..., Any], positional: Sequence[Any], named: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*positional, **named)
    except TypeError:
        return False
    return True
