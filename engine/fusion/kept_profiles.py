"""Keeps the profiles of a plan on disk, so that the next process can build it before any call.

They are only hints: the plan's guards check every call, as they do after real profiling.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..cache import disk_cache, key_of
from ..ir import Block, Graph, Node, Value
from ..ir.extract import with_nested
from .profiles import Profile, Profiles

_SAMPLED_ELEMENTS = 64

_Row = tuple[int, int, Profile]  # the numbers of a value and of a block


class KeptProfiles:
    """Those of one executor. A callee's place follows from the plan that calls it."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._version = ""  # of what was loaded or noted
        self._unsaved: tuple[str, list[_Row]] | None = None

    @classmethod
    def of_method(cls, graph: Graph, options: Any) -> "KeptProfiles":
        return cls(key_of("profiles", _outline(graph), options))

    def of_callee(self, position: int) -> "KeptProfiles":
        return KeptProfiles(key_of(self._place, self._version, position))

    @property
    def may_exist(self) -> bool:
        return (cache := disk_cache()) is not None and cache.has(self._place)

    def load(self, graph: Graph) -> Profiles | None:
        entry = (cache := disk_cache()) and cache.load(self._place)
        if not entry or entry[0] != _outline(graph):
            return None
        rows: list[_Row] = entry[1]
        self._version = key_of(rows)
        values, blocks = _parts(graph)
        return {(values[value], blocks[block]): profile for value, block, profile in rows}

    def note(self, graph: Graph, profiles: Profiles) -> None:
        values, blocks = ({part: n for n, part in enumerate(parts)} for parts in _parts(graph))
        rows = [(values[v], blocks[b], profile) for (v, b), profile in profiles.items()]
        self._version, self._unsaved = key_of(rows), (_outline(graph), rows)

    def save(self) -> None:
        """Only once the plan is built: one that ends the process must not be tried again."""
        if self._unsaved and (cache := disk_cache()):
            cache.save(self._place, self._unsaved)
        self._unsaved = None

    def forget(self) -> None:
        if cache := disk_cache():
            cache.remove(self._place)


def _parts(graph: Graph) -> tuple[list[Value], list[Block]]:
    blocks = [graph.block, *(block for node in graph.walk() for block in node.blocks)]
    nodes = (node for block in blocks for node in (block.param_node, *block.nodes))
    return [value for node in nodes for value in node.outputs], blocks


def _outline(graph: Graph) -> str:
    """A few elements of each weight tell apart models that differ in nothing else."""
    values, _ = _parts(graph)
    numbers = {value: number for number, value in enumerate(values)}
    nodes = [
        (node.kind, [numbers[x] for x in node.inputs], *_plain(_attributes(node)))
        for node in with_nested([*graph.nodes, graph.return_node])
    ]
    return key_of(nodes, [value.type.annotation for value in values])


def _attributes(node: Node) -> list[Any]:
    return list(map(node.attribute, node.attribute_names))


def _plain(held: Any) -> Iterator[Any]:
    if isinstance(held, list | tuple):
        for item in held:
            yield from _plain(item)
    elif isinstance(held, np.ndarray):
        sample = np.asarray(held).flat[:: held.size // _SAMPLED_ELEMENTS + 1]
        yield held.dtype.char, held.shape, held.strides, sample.tobytes()
    elif isinstance(held, int | float | str):
        yield held
