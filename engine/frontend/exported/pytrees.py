"""Nests a graph's flat inputs and outputs as the model's caller sees them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from ...ir.specs import ContainerSpec, Fixed, LeafSpec, Spec
from ...limits import check_limit
from .document import NamedTupleFields, damaged, decode

_LISTS = ("builtins.list", "collections.deque", "torch.fx.immutable_collections.immutable_list")
_STRUCTURE = "the structure of the arguments or results"


class _Tree(Struct):
    type: str | None  # None for a leaf
    context: Any
    children_spec: list[_Tree]


def nest(text: str, leaves: Sequence[LeafSpec], fields: Mapping[str, NamedTupleFields]) -> Spec:
    """`text` is a serialised tree spec, and `fields` describes its named tuples."""
    remaining = iter(leaves)
    spec = _spec_of(decode(text, tuple[int, _Tree], _STRUCTURE)[1], remaining, fields, 0)
    if next(remaining, None):
        raise damaged(f"{_STRUCTURE} has too few places")
    return spec


def _spec_of(
    tree: _Tree, leaves: Iterator[LeafSpec], fields: Mapping[str, NamedTupleFields], depth: int
) -> Spec:
    check_limit("source_nesting", depth)
    if tree.type is None:
        if leaf := next(leaves, None):
            return leaf
        raise damaged(f"{_STRUCTURE} has too many places")
    items = tuple(_spec_of(child, leaves, fields, depth + 1) for child in tree.children_spec)
    if tree.type in _LISTS:
        return ContainerSpec("list", items)
    if tree.type == "collections.namedtuple":
        known = fields.get(str(tree.context))
        return _named_tuple(str(tree.context), items, known.field_names if known else [])
    match _context_of(tree):
        case [list(names), list()]:  # a dataclass: its fields, then those that were None
            return _named_tuple(tree.type, items, names)
        case list(keys) | {"dict_context": list(keys)} if _are_keys(keys, len(items)):
            return ContainerSpec("dict", items, tuple(keys))  # a library's class of results too
    if tree.type == "builtins.dict":
        raise damaged("a dict's keys do not fit its items")
    return ContainerSpec("tuple", items)


def _context_of(tree: _Tree) -> Any:
    """Unless a class brings its own way, its context is JSON inside the JSON."""
    is_json = isinstance(tree.context, str) and tree.context.startswith("[")
    return decode(tree.context, list, _STRUCTURE) if is_json else tree.context


def _are_keys(keys: list[Any], count: int) -> bool:
    return all(isinstance(key, Fixed) for key in keys) and len(keys) == len(set(keys)) == count


def _named_tuple(name: str, items: tuple[Spec, ...], names: list[Any]) -> ContainerSpec:
    words = [*names, name.rpartition(".")[2]]
    if _are_keys(names, len(items)) and all(str(word).isidentifier() for word in words):
        return ContainerSpec("tuple", items, tuple(names), words[-1])
    return ContainerSpec("tuple", items)
