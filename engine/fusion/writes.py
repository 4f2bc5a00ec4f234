"""Regions that write to tensors in place.

Their groups stay pure. A write to a tensor of the region's own only changes what later nodes read.
A write to one of its inputs is an effect, which happens once the group has answered.
"""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from ..ir import Node, Value
from ..ir.operators import Operator, match_operator
from ..ir.refusal import require
from ..ir.sizes import example_of, require_same
from ..ir.types import TensorType, unshaped
from ..ops.registry import check_writable
from ..prims.lower.calls import leaves
from ..prims.lower.pointwise import as_in_place
from ..prims.lower.writes import WritingLowering
from ..prims.term import Term
from .regions import ASK_FOR_SIZES, Effect, Region, Survey

# A group makes whole tensors, so for a few elements of a large one NumPy is faster.
_FEW_ELEMENTS, _SMALL_SHARE = 4096, 8


class WritingRegion(Region):
    lowering: WritingLowering

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.lowering = WritingLowering(self._is_contiguous)
        self.touched: dict[Value, None] = {}  # what its effects will change
        self._unreadable: set[Term] = set()  # inputs whose new contents would cost too much
        self._clashes: dict[tuple[Value, Value], bool] = {}

    def admits_effect(self, node: Node) -> bool:
        return super().admits_effect(node) or pure_form_of(node) is not None

    def may_alias(self, value: Value, other: Value) -> bool:
        if (value, other) not in self._clashes:
            self._clashes[value, other] = self.survey.aliases.may_alias(value, other)
        return self._clashes[value, other]

    def add_effect(self, effect: Effect, changed: Value) -> None:
        self.effects.append(effect)
        self.on_undo(self.effects.pop)
        if changed not in self.touched:
            self.touched[changed] = None
            self.on_undo(self.touched.popitem)

    def results_of(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if self.touched and node.kind not in ASK_FOR_SIZES:
            for owner in self._owners(inputs):
                self._check_read(owner, node)
        if (pure := pure_form_of(node)) is None:
            return super().results_of(node, inputs)
        require(not self.is_in_loop, "it writes in place in a loop")
        target, *operands = inputs
        require(isinstance(target, Term), "it writes in place")
        new = as_in_place(self.lowering.call(pure, inputs), target)
        owner, others = self.lowering.owner_of(target), [x for x in operands if x is not target]
        require(owner not in self._owners(others), "its operands may overlap")
        if (value := self.inputs.value_of(owner)) is not None:
            self._write_back(node, value, target, new, others)
        self.on_undo(partial(setattr, self.lowering, "written", self.lowering.written))
        self.lowering.write(target, new)
        return [target]

    def _owners(self, held: Any) -> list[Term]:
        return [self.lowering.owner_of(x) for x in leaves(held) if isinstance(x, Term)]

    def _check_read(self, owner: Term, node: Node) -> None:
        """It would see an input as it was before the effects."""
        if (value := self.inputs.value_of(owner)) is None:
            return
        operator = node.maybe_operator
        is_view = operator and operator.aliased_inputs and node.kind != "aten::einsum"
        require(is_view or owner not in self._unreadable, "it reads a tensor that was just written")
        for other in self.touched:
            is_tensor = isinstance(other.type, TensorType)
            is_stale = is_tensor and other is not value and self._may_overlap(value, other)
            require(not is_stale, "it may read a tensor that was just written")

    def _may_overlap(self, value: Value, other: Value) -> bool:
        types = self.inputs.assumptions.types
        return types[value].dtype == types[other].dtype and self.may_alias(value, other)

    def _write_back(
        self, node: Node, value: Value, target: Term, new: Term, operands: list[Any]
    ) -> None:
        for other in map(self.inputs.value_of, self._owners(operands)):
            require(not (other and self._may_overlap(value, other)), "its operands may overlap")
        if "index" in node.kind or "scatter" in node.kind:
            given = [x for x in leaves(operands) if isinstance(x, Term)]
            require(not _is_small_share(given, target), "it changes little of a large tensor")
        owner = self.lowering.owner_of(target)
        if _is_small_share([target], owner) or not self.inputs.are_dense:
            self._unreadable.add(owner)
        self.add_effect(Effect(np.copyto, (target, copy(new)), check_writable), value)

    def _is_contiguous(self, owner: Term) -> bool:
        names = (value for value, held in self.values.items() if held is owner)
        layouts = (p.layout for p in map(self.profile_of, names) if p and p.layout)
        if not self.inputs.are_dense or (layout := next(layouts, None)) is None:
            return False
        for size in owner.shape:  # the profile does not show where such an axis lies
            if example_of(size) == 1:
                require_same(size, 1)
        return layout.is_dense and layout.order == tuple(range(owner.ndim))


def _is_small_share(parts: list[Term], whole: Term) -> bool:
    most = max((example_of(part.numel) for part in parts), default=0)
    return example_of(whole.numel) > max(_FEW_ELEMENTS, _SMALL_SHARE * most)


def pure_form_of(node: Node) -> Operator | None:
    """The operator that computes afresh what this one leaves in its first input."""
    operator = node.maybe_operator
    if operator is None or operator.written_inputs != (0,) or node.is_nondeterministic:
        return None
    if node.kind in ("aten::copy_", "aten::index_put_"):
        return match_operator(node.kind[:-1], tuple(unshaped(value.type) for value in node.inputs))
    pure = operator.pure_form
    return pure if pure and not (pure.aliased_inputs or pure.takes_context) else None
