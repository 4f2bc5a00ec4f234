"""Regions in a method that takes gradients.

One that holds all the method's dealings with autograd differentiates its own terms, so that both
passes are one group. Any other goes on the run's tape, as a single step with a formula.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ..autograd.boundaries import Boundary, Leaf, stops_gradients, without_boundaries
from ..autograd.groups import GroupStep, Output
from ..autograd.lowering import TrackingLowering
from ..autograd.reverse import Flow, gradients, has_gradient
from ..ir import Block, Node
from ..ir.dtypes import is_floating
from ..ir.extract import with_nested
from ..ir.refusal import Refusal, require
from ..ir.sizes import require_shape, same
from ..ir.types import TensorType
from ..passes.gradients import TAPE_KINDS
from ..prims.computation import Computation, TensorPort
from ..prims.elementwise import convert
from ..prims.lower.calls import leaves
from ..prims.rewrites.driver import with_terms
from ..prims.term import Term
from ..prims.views import full
from .containers import ContainerRegion
from .regions import Given, Region, Survey, find_regions

_MARK = "prim::RequireGrad"


def find_taped_regions(block: Block, survey: Survey) -> list[Region | tuple[Node, str]]:
    if survey.stage.starts_tape and block.owning_node is None:
        found = list(_closed(block, survey))
        if any(isinstance(x, ClosedRegion) and x.is_closed for x in found):
            return found
    return list(find_regions(block, survey, TapedRegion))


def _closed(block: Block, survey: Survey) -> Iterator[Region | tuple[Node, str]]:
    """Stops at the first sign that autograd's nodes will not be in one region."""
    wanted = [node for node in block.nodes if _uses_tape(node)]
    if any(x.input(0).node.kind == "aten::__getitem__" for x in block.walk() if x.kind == _MARK):
        return
    for found in find_regions(block, survey, ClosedRegion):
        if isinstance(found, ClosedRegion):
            found.is_closed = any(node in found.nodes for node in wanted)
            if found.is_closed and not all(node in found.nodes for node in wanted):
                found.is_closed = False
                return
        elif isinstance(found, tuple) and found[0] in wanted:
            return
        yield found


def _uses_tape(node: Node) -> bool:
    return any(inner.kind in TAPE_KINDS or _is_call(inner) for inner in with_nested([node]))


def _is_call(node: Node) -> bool:
    return node.kind in ("prim::CallMethod", "prim::CallFunction", "prim::Enter", "prim::fork")


class TapedRegion(ContainerRegion):
    lowering: TrackingLowering
    is_closed = False  # it holds all the dealings, so the tape need not know of it

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.lowering = TrackingLowering(self._is_contiguous)

    def refusal_of(self, term: Term) -> str | None:
        if not has_gradient(term):
            return "it has no compiled gradient"
        return None if isinstance(term.op, Boundary) else super().refusal_of(term)

    def trace_counted_loop(self, node: Node, count: Any, initial: list[Any]) -> list[Term]:
        raise Refusal("a loop that is not unrolled has no compiled gradient")

    def _write_back(self, *details: Any) -> None:
        raise Refusal("the tape must see it write in place")

    def for_backend(self, computation: Computation) -> Computation:
        roots = computation.roots
        plain = dict(zip(roots, without_boundaries(roots), strict=True))
        return with_terms(computation, lambda term: plain.get(term, term))

    @cached_property
    def hidden_outputs(self) -> list[Term]:
        """For the tape: the floating tensors that leave it, after any that several of them view."""
        held = [*(self.values[v] for v in self.outputs), *(e.arguments for e in self.effects)]
        tensors = (x for x in leaves(held) if isinstance(x, Term) and is_floating(x.dtype))
        bases = {x: self._base_of(x) for x in tensors}
        shared = [x for x, count in Counter(bases.values()).items() if count > 1]
        made = (x for x in dict.fromkeys([*shared, *bases]) if isinstance(x.op, Boundary))
        return [] if self.is_closed else list(made)

    def as_step(self) -> GroupStep | None:
        if not (tensors := self.hidden_outputs):
            return None
        outputs = [Output(x, self.lowering.contents(x), self._base_of(x)) for x in tensors]
        return GroupStep(list(self.inputs.ports.values()), outputs)

    def _base_of(self, term: Term) -> Term:
        """As far as autograd knows, so not beyond a `detach`."""
        chain = self.lowering.views_behind(term)
        return next(filter(stops_gradients, chain), chain[-1])


class ClosedRegion(TapedRegion):
    """Nothing before it has marked a tensor or turned gradients off."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._grads: dict[Term, Term] = {}

    def can_pass(self, node: Node) -> bool:
        """A node that ran ahead could hand on a marked tensor, unseen."""
        return super().can_pass(node) and not (self.lowering.leaves and _reads_tensors(node))

    def admits_effect(self, node: Node) -> bool:
        return node.kind in TAPE_KINDS or super().admits_effect(node)

    def results_of(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        lowering = self.lowering
        if node.kind in TAPE_KINDS:
            require(not any(isinstance(x, Given) for x in leaves(inputs)), "its list is not known")
        match node.kind:
            case "aten::is_grad_enabled":
                return [lowering.grad_enabled]
            case "aten::set_grad_enabled":
                lowering.grad_enabled = bool(inputs[0])
                return []
            case "prim::RequiresGrad":
                return [self._requires_grad(inputs[0])]
            case "prim::RequireGrad":
                self._require_grad(inputs[0], bool(inputs[1]))
                return inputs[:1]
            case "aten::grad":
                found = self._gradients(inputs[0], inputs[2], inputs[1], bool(inputs[4]))
                require(inputs[5] or all(x is not None for x in found), "an input is unused")
                return [found]
            case "aten::backward":
                outputs, seeds = (x if isinstance(inputs[0], list) else [x] for x in inputs[:2])
                marked = list(lowering.leaves)
                require(not self._grads, "gradients accumulate")
                found = self._gradients(outputs, seeds, marked, bool(inputs[3]))
                self._grads = {x: g for x, g in zip(marked, found, strict=True) if g is not None}
                return []
            case "prim::grad":
                require(inputs[0] in self._grads, "it has no gradient")
                return [self._grads[inputs[0]]]
        require(node.kind not in TAPE_KINDS, "it needs the tape")
        return super().results_of(node, inputs)

    def _requires_grad(self, x: Term) -> bool:
        x = self.lowering.tracked(x)
        return bool(Flow([x]).reach(list(self.lowering.leaves.values()))[x])

    def _require_grad(self, x: Term, wanted: bool) -> None:
        if not wanted:
            require(x in self.lowering.leaves or not self._requires_grad(x), "it is no leaf")
            self.lowering.leaves.pop(x, None)
        elif not self._requires_grad(x):
            require(is_floating(x.dtype) and x not in self.constants, "it cannot be marked")
            value = self.inputs.value_of(x)
            is_argument = value is None or value.node is value.node.owning_graph.param_node
            require(is_argument, "the tensor may have other names")
            self.lowering.mark(x)

    def _gradients(
        self, outputs: list[Term], seeds: Any, inputs: list[Term], create_graph: bool
    ) -> list[Term | None]:
        """Whatever torch would refuse is left to the tape, which has the messages."""
        self._require_distinct()
        outputs, targets = (list(map(self.lowering.tracked, x)) for x in (outputs, inputs))
        for x in (*outputs, *targets):
            is_known = isinstance(x.op, Leaf) or (isinstance(x.op, Boundary) and not x.op.stops)
            require(is_known, "a tensor does not require gradients")
        require(not seeds or len(seeds) == len(outputs), "it has another number of gradients")
        filled = []
        for output, seed in zip(outputs, seeds or [None] * len(outputs), strict=True):
            require(seed is not None or same(output.numel, 1), "an output needs a gradient")
            seed = full(output.shape, 1, output.dtype) if seed is None else seed
            require_shape(seed.shape, output.shape)
            filled.append(convert(self.lowering.tracked(seed), output.dtype))
        found = gradients(outputs, filled, targets)
        return [None if x is None else Boundary(stops=not create_graph)(x) for x in found]

    def _require_distinct(self) -> None:
        """A marked argument must not come in under a second name, which would go untracked."""
        tensors = [p.term for p in self.inputs.ports.values() if isinstance(p, TensorPort)]
        for marked in filter(self.lowering.leaves.__contains__, tensors):
            for other in tensors:
                if other is not marked and (other.dtype, other.ndim) == (marked.dtype, marked.ndim):
                    self.are_one_tensor(marked, other)


def _reads_tensors(node: Node) -> bool:
    return node.maybe_operator is not None and any(
        isinstance(value.type, TensorType) for value in node.outputs
    )
