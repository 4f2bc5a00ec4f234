"""Writes in place. Each gives the owner of the memory new contents, which its views then read."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from ...ir.operators import Kernel, Operator
from ...ir.refusal import Refusal, require
from ..sources import Parameter
from ..term import Term
from ..views import Reshape, Slice, Transpose, reshape, transpose
from .calls import Lowering, mapped
from .joins import with_slice
from .registry import rule_for

_CONTIGUOUS_FORMAT = 0
_UNSURE = "strides decide whether a view of its target is a copy"


class WritingLowering(Lowering):
    def __init__(self, is_contiguous: Callable[[Term], bool]) -> None:
        """The question is asked of tensors that view no other."""
        super().__init__()
        self.written: dict[Term, Term] = {}  # contents by owner; replaced, so that it can be undone
        self._is_owner_contiguous = is_contiguous
        self._views: dict[Term, list[Term]] = {}  # by owner
        self._entangled: set[Term] = set()  # owners that share memory in ways not in `origins`
        self._seen: dict[Term, tuple[Term | None, Term]] = {}  # a view's contents, by its owner's
        self._stands_for: dict[Term, Term] = {}

    def call(
        self, operator: Operator, arguments: Sequence[Any], kernel: Kernel | None = None
    ) -> Any:
        if not self.written:
            return super().call(operator, arguments, kernel)
        result = super().call(operator, mapped(self.contents, list(arguments)), kernel)
        return mapped(self._tensor_of, result)

    def contents(self, held: Any) -> Any:
        if not isinstance(held, Term) or (owner := self.owner_of(held)) not in self.written:
            return held
        version = self.written[owner]
        if held is owner:
            return version
        if self._seen.get(held, [None])[0] is not version:
            result = self.contents(self.origins[held].arguments[0])
            for step in self._steps_of(held):
                result = step.op(result)
            self._seen[held] = version, self._standing_for(held, result)
        return self._seen[held][1]

    def owner_of(self, term: Term) -> Term:
        return self.views_behind(term)[-1]

    def write(self, target: Term, new: Term) -> None:
        *views, owner = self.views_behind(target)
        require(owner not in self._entangled, _UNSURE)
        require(all(map(self._is_surely_a_view, self._views.get(owner, ()))), _UNSURE)
        for view in views:
            wholes = [self.contents(self.origins[view].arguments[0])]
            for step in (steps := self._steps_of(view)):
                wholes.append(step.op(wholes[-1]))
            for step, whole in reversed(list(zip(steps, wholes, strict=False))):
                new = _put_back(new, step, whole)
        self.fill(owner, new)

    def fill(self, owner: Term, contents: Term) -> None:
        self.written = {**self.written, owner: self._standing_for(owner, contents)}

    def _standing_for(self, tensor: Term, contents: Term) -> Term:
        self._stands_for[contents := copy(contents)] = tensor
        return contents

    def _tensor_of(self, held: Any) -> Any:
        return self._stands_for.get(held, held) if isinstance(held, Term) else held

    def _as_new(self, result: Any, operator: Operator, arguments: list[Any]) -> Any:
        result = super()._as_new(result, operator, mapped(self._tensor_of, arguments))
        mapped(lambda piece: self._note(piece, operator, arguments), result)
        return result

    def _note(self, piece: Any, operator: Operator, arguments: list[Any]) -> None:
        if not isinstance(piece, Term) or 0 in piece.shape:
            return
        if piece in self.origins:
            self._views.setdefault(owner := self.owner_of(piece), []).append(piece)
            self._seen[piece] = self.written.get(owner), self._standing_for(piece, piece)
        elif operator.aliased_inputs and rule_for(operator) is None:
            self._entangled.add(piece)
            mapped(self._entangle, arguments)

    def _entangle(self, held: Any) -> None:
        if isinstance(held, Term):
            self._entangled.add(self.owner_of(self._tensor_of(held)))

    def _steps_of(self, view: Term) -> list[Term]:
        """The primitives that make it of the tensor that it views."""
        operator, (source, *options), place = self.origins[view]
        if (rule := rule_for(operator)) is None or 0 in view.shape:
            raise Refusal("a view of its target has no lowering")
        hole = Parameter(-1, source.dtype, source.shape)()
        result = rule.apply(operator, [hole, *options])
        step, steps = result if place is None else result[place], []
        while step.op is not hole.op:
            require(step.op.is_view, _UNSURE)
            steps.append(step)
            step = step.operands[0]
        return steps[::-1]

    def _is_surely_a_view(self, view: Term) -> bool:
        operator, (source, *options), _ = self.origins[view]
        match operator.schema.name:
            case "aten::to":
                return False
            case "aten::contiguous":
                return options == [_CONTIGUOUS_FORMAT] and self._is_contiguous(source)
            case "prim::StrictView":
                return True
        if operator.effects.layout_sensitive and _long_axes(view) != _long_axes(source):
            return rule_for(operator) is not None and self._is_contiguous(source)
        return rule_for(operator) is not None

    def _is_contiguous(self, term: Term) -> bool:
        *views, owner = self.views_behind(term)
        steps = (step for view in views for step in self._steps_of(view))
        return all(map(_stays_contiguous, steps)) and self._is_owner_contiguous(owner)


def _long_axes(term: Term) -> list[Any]:
    return [size for size in term.shape if size != 1]


def _stays_contiguous(step: Term) -> bool:
    if isinstance(op := step.op, Slice):
        return op.step == 1 and all(size == 1 for size in step.shape[: op.axis])
    return isinstance(op, Reshape)


def _put_back(part: Term, step: Term, whole: Term) -> Term:
    """`whole`, with `part` where the step would read."""
    match step.op:
        case Reshape():
            return reshape(part, whole.shape)
        case Transpose(order):
            return transpose(part, map(order.index, range(len(order))))
        case Slice(axis, start, _, stride):
            return with_slice(whole, part, axis, start, stride)
    raise Refusal("its target has one element in several places")
