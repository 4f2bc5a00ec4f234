"""Calls operators by name on run-time values: `aten.add(x, 1)`."""

from collections.abc import Callable
from typing import Any, Protocol

from ..errors import UnsupportedOperatorError
from ..ir.context import KernelContext
from ..ir.objects import is_instance, type_of
from ..ir.operators import Operator, overloads_of


class Aten(Protocol):
    """The operators of one namespace as attributes. Defaults and keywords work as in torch."""

    def __getattr__(self, name: str) -> Callable[..., Any]: ...


def select_overload(kind: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Operator:
    """A keyword-only argument may come by position, but only if no overload fits otherwise."""
    for operator in sorted(overloads_of(kind), key=lambda op: _takes_keywords(op, len(args))):
        schema = operator.schema
        filled = schema.fill(args, kwargs)
        if filled is None:
            continue
        types = [
            argument.type if is_instance(value, argument.type) else type_of(value)
            for argument, value in zip(schema.arguments, filled, strict=False)
        ]
        if schema.bind(types) is not None:
            return operator
    shown = ", ".join(str(type_of(value)) for value in (*args, *kwargs.values()))
    raise UnsupportedOperatorError(f"{kind}({shown}) is not supported")


def _takes_keywords(operator: Operator, num_positional: int) -> bool:
    return any(argument.kwarg_only for argument in operator.schema.arguments[:num_positional])


def _class_of(value: Any) -> Any:
    return frozenset(map(type, value)) if type(value) is list else type(value)


class EagerNamespace:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace

    def __getattr__(self, name: str) -> Callable[..., Any]:
        kind = f"{self._namespace}::{name}"
        chosen: dict[tuple[Any, ...], tuple[Operator, list[Any]]] = {}

        def call(*args: Any, **kwargs: Any) -> Any:
            key = (*map(_class_of, args), *kwargs, *map(_class_of, kwargs.values()))
            if key not in chosen:
                operator = select_overload(kind, args, kwargs)
                chosen[key] = operator, list(operator.schema.arguments[len(args) :])
            operator, rest = chosen[key]
            if operator.takes_context:
                args = (KernelContext(), *args)
            return operator.kernel(*args, *[kwargs.get(a.name, a.default) for a in rest])

        setattr(self, name, call)
        return call


aten: Aten = EagerNamespace("aten")
