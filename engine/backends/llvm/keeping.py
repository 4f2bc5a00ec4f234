"""Keeps a group's code and packed weights on disk, under the fingerprint of its computation.

A group's entry holds its code, and says where each weight lies. The weights that a process packed
for one group are written together as a bundle, to which the groups for other sizes then refer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...cache import ALIGNMENT, Bytes, DiskCache, key_of
from ...ir.dtypes import Tensor
from ...prims.computation import Computation
from ...prims.fingerprints import Fingerprints
from ...prims.sources import Constant
from ...prims.term import Term, walk
from ...prims.weights import IN_USE, Weight, evaluated
from ..protocol import CompiledGroup
from .linking import Compiled, link
from .weight_memory import aligned


class _Place(NamedTuple):
    holder: str  # a bundle's key, or the fingerprint of one of the model's own tensors
    offset: int
    size: int


class _Entry(NamedTuple):
    seconds: float
    compiled: Compiled
    weights: Sequence[tuple[str, _Place]]  # each with the fingerprint of its recipe


@dataclass
class _Packed:
    array: Tensor
    place: _Place | None = None


class Found(NamedTuple):
    """It is `Lowered` already."""

    seconds: float
    group: CompiledGroup

    def compile(self) -> CompiledGroup:
        return self.group


class Shelf:
    """Where one computation is kept. `options` is all else that its code depends on."""

    def __init__(self, cache: DiskCache, computation: Computation, options: Any) -> None:
        self._cache, self._ports, self._names = cache, computation.inputs, Fingerprints()
        self._key = key_of("group", options, self._names.of_computation(computation))
        self._sources = dict(self._names.constants)

    def find(self) -> Found | None:
        entry: _Entry | None = self._cache.load(self._key)
        if entry is None:
            return None
        weights, addresses = [], []
        bundles: dict[str, Bytes | None] = {}
        for name, place in entry.weights:
            if (source := self._sources.get(place.holder)) is not None:
                weights.append(Weight(_Packed(source)))
                addresses.append(source.ctypes.data + place.offset)
                continue
            if (weight := IN_USE.get(name)) is None:
                if place.holder not in bundles:
                    bundles[place.holder] = self._cache.read(place.holder)
                if (bundle := bundles[place.holder]) is None:
                    return None
                packed = _Packed(bundle[place.offset :][: place.size], place)
                weight = IN_USE.setdefault(name, Weight(packed))
            weights.append(weight)
            addresses.append(weight.held.array.ctypes.data)
        return Found(entry.seconds, link(entry.compiled, self._ports, addresses, weights))

    def keep(self, seconds: float, compiled: Compiled, recipes: Sequence[Term]) -> CompiledGroup:
        """It links the group too, whether or not there was room for it."""
        names, weights = list(map(self._names.of, recipes)), []
        for name, recipe in zip(names, recipes, strict=True):
            weights.append(IN_USE.get(name) or self._packed(name, recipe))
        self._bundle({name: weight.held for name, weight in zip(names, weights, strict=True)})
        places = [(name, w.held.place) for name, w in zip(names, weights, strict=True)]
        if all(place for _, place in places):
            self._cache.save(self._key, _Entry(seconds, compiled, places))
        return link(compiled, self._ports, [w.held.array.ctypes.data for w in weights], weights)

    def _packed(self, name: str, recipe: Term) -> Weight[Any]:
        """One that is the model's own memory is neither stored nor shared with other models."""
        array = aligned(evaluated(recipe))
        for term in walk([recipe]):
            if isinstance(term.op, Constant) and np.may_share_memory(array, term.op.array):
                holder = self._names.of_constant(term.op)
                if holder in self._sources:
                    offset = array.ctypes.data - term.op.array.ctypes.data
                    return Weight(_Packed(array, _Place(holder, offset, array.nbytes)))
        return IN_USE.setdefault(name, Weight(_Packed(array)))

    def _bundle(self, weights: dict[str, _Packed]) -> None:
        """Writes those that are not on disk, or no longer."""
        holders = {packed.place.holder for packed in weights.values() if packed.place}
        present = {key for key in holders if key in self._sources or self._cache.has(key)}
        new = {n: p for n, p in weights.items() if not (p.place and p.place.holder in present)}
        key, offset, places = key_of("weights", list(new)), 0, []
        chunks: list[Any] = []
        for packed in new.values():
            size, gap = packed.array.nbytes, -packed.array.nbytes % ALIGNMENT
            places.append(_Place(key, offset, size))
            chunks += [packed.array.reshape(-1).view(np.uint8), bytes(gap)]
            offset += size + gap
        is_kept = not new or self._cache.write(key, chunks)
        for packed, place in zip(new.values(), places, strict=True):
            packed.place = place if is_kept else None
