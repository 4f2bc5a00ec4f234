"""Lowers operators to terms that can be differentiated as torch would."""

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.dtypes import is_floating
from ..ir.operators import Kernel, Operator, overloads_of
from ..ir.refusal import require
from ..prims.elementwise import convert
from ..prims.lower import Number
from ..prims.lower.calls import Origin, mapped
from ..prims.lower.registry import rule_for
from ..prims.lower.writes import WritingLowering
from ..prims.term import Term
from ..prims.views import broadcast
from .boundaries import Boundary, Leaf, Straight, detached, stops_gradients
from .conventions import CONVENTIONS, is_straight

_DETACHING = ("aten::detach", "aten::detach_copy", "prim::data", "aten::tensor")


def passes_gradients(name: str) -> bool:
    """Unlike `detach`, and the factories that take only sizes and a dtype from a tensor."""
    return not (name in _DETACHING or name.endswith("_like") or name.startswith("aten::new_"))


class TrackingLowering(WritingLowering):
    """Each floating result is a `Boundary`."""

    def __init__(self, is_contiguous: Callable[[Term], bool] = lambda _: False) -> None:
        super().__init__(is_contiguous)
        self.grad_enabled = True
        self.leaves: dict[Term, Term] = {}  # what stands for a tensor since it was marked

    def mark(self, x: Term) -> None:
        alias = overloads_of("aten::alias")[0]
        self.leaves[x] = leaf = Leaf()(self.contents(x))
        self.origins[leaf] = Origin(alias, [x], None)
        self._note(leaf, alias, [x])

    def tracked(self, x: Term) -> Any:
        """The term that the gradients of a tensor now flow through."""
        return self.contents(self.leaves.get(x, x))

    def call(
        self, operator: Operator, arguments: Sequence[Any], kernel: Kernel | None = None
    ) -> Any:
        marked = mapped(lambda x: self.leaves.get(x, x) if isinstance(x, Term) else x, arguments)
        return super().call(operator, marked, kernel)

    def write(self, target: Term, new: Term) -> None:
        owner = self.owner_of(target)
        is_plain = self.grad_enabled and not any(map(stops_gradients, self._views.get(owner, ())))
        require(is_plain, "the tensors that see the write have different histories")
        super().write(target, new)
        if is_floating(owner.dtype):
            contents = self._standing_for(owner, Boundary()(self.written[owner]))
            self.written = {**self.written, owner: contents}

    def _lower(self, operator: Operator, arguments: list[Any]) -> Any:
        result = super()._lower(operator, arguments)
        is_cast = operator.schema.name == "aten::to" and result.dtype != arguments[0].dtype
        if is_cast or not (rule_for(operator) or operator.aliased_inputs):  # `_as_new` saw neither
            return self._bounded(result, operator, arguments)
        return result

    def _as_new(self, result: Any, operator: Operator, arguments: list[Any]) -> Any:
        return super()._as_new(self._bounded(result, operator, arguments), operator, arguments)

    def _bounded(self, results: Any, operator: Operator, arguments: list[Any]) -> Any:
        name = operator.schema.name

        def bounded(result: Any) -> Any:
            if isinstance(result, Number) and is_floating(result.term.dtype):
                return Number(detached(result.term))
            if not isinstance(result, Term) or not is_floating(result.dtype):
                return result
            if self.grad_enabled and passes_gradients(name):
                boundary = Straight() if is_straight(name, arguments) else Boundary()
                return boundary(result, *_proxy_of(result, name, arguments))
            return detached(result)

        return mapped(bounded, results)


def _proxy_of(result: Term, name: str, arguments: Sequence[Any]) -> list[Term]:
    proxy = CONVENTIONS[name](result, *arguments) if name in CONVENTIONS else None
    return [] if proxy is None else [broadcast(convert(proxy, result.dtype), result.shape)]
