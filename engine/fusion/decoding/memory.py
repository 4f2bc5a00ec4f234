"""Writes in place in a loop's body. The contents of an input that it writes are part of its state.

The group gives those as results, which are copied to the inputs once it has answered.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from ...ir.operators import Operator
from ...ir.refusal import require
from ...prims.lower.calls import leaves, mapped
from ...prims.lower.pointwise import as_in_place
from ...prims.lower.writes import WritingLowering
from ...prims.term import Term
from .ports import Ports

_SHARED = "a tensor that it keeps may share memory with another"


class Exposure(IntEnum):
    """The most that may happen to a tensor that outlives the loop."""

    READ = 0
    RETURNED = 1
    WRITTEN = 2


class Memory(WritingLowering):
    def __init__(self, ports: Ports, exposure: Exposure) -> None:
        super().__init__(ports.is_contiguous)
        self.buffers: list[Term] = []  # the inputs that may be written
        self._ports, self._exposure = ports, exposure
        self._state: Any = []  # at the start of this iteration
        self._older: set[Term] = set()  # than this iteration
        self._starts: dict[Term, Term] = {}  # contents, by what stands for them

    def begin_iteration(self, state: Any, contents: Sequence[Term]) -> None:
        self._older = {self.owner_of(x) for x in leaves(state) if isinstance(x, Term)}
        self._older |= self._ports.origins.keys()
        self._state, self.written = state, {}
        for buffer, start in zip(self.buffers, contents, strict=True):
            self.fill(buffer, start)
            self._starts[self.written[buffer]] = start

    def write_in_place(self, pure_form: Operator, inputs: list[Any]) -> None:
        target, *operands = inputs
        require(isinstance(target, Term), "it writes in place")
        owner = self.owner_of(target)
        is_followed = owner in self.buffers or owner not in self._older
        require(is_followed, "it writes to a tensor that an earlier iteration made")
        others = (x for x in leaves(operands) if isinstance(x, Term) and x is not target)
        require(owner not in map(self.owner_of, others), "its operands may overlap")
        self.write(target, as_in_place(self.call(pure_form, inputs), target))

    def buffer_contents(self) -> list[Term]:
        return [self._starts.get(x := self.written[buffer], x) for buffer in self.buffers]

    def kept(self, state: Any, added: Any) -> Any:
        """The contents of what outlives the iteration. Only a buffer stays itself."""
        starts = dict(enumerate(leaves(self._state)))
        moved = [x for place, x in enumerate(leaves(state)) if x is not starts.get(place)]
        left = [x for x, end in zip(starts.values(), leaves(state), strict=False) if x is not end]
        require(not any(x in self.buffers for x in (*moved, *left, *leaves(added))), _SHARED)
        if self._exposure:
            self._require_own_memory(moved, list(leaves(added)))
        return mapped(lambda x: x if x in self.buffers else self.contents(x), [state, added])

    def _require_own_memory(self, moved: list[Any], added: list[Any]) -> None:
        """They come out as new arrays, so nobody may be able to tell what they shared."""
        if self._exposure is Exposure.WRITTEN:
            moved, added = [*moved, *added], []
        tensors = [x for x in moved if isinstance(x, Term)]
        older = {*self._older, *self._ports.origins}
        require(older.isdisjoint(map(self.owner_of, tensors)), _SHARED)
        if self._exposure is Exposure.RETURNED:  # pieces of one result, as of `chunk`, are apart
            tensors = [x for x in {*tensors, *added} if isinstance(x, Term)]
            tensors = [x for x in tensors if x.numel == self.owner_of(x).numel]
        require(len(set(map(self.owner_of, tensors))) == len(tensors), _SHARED)
