"""What an executor tells the fuser, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..ir import Function
from ..ir.types import Sizes

Path = tuple[Any, ...]  # an argument's position, and the keys that lead to an item of it


@dataclass(frozen=True)
class Stage:
    """How far a graph's specialisation has got."""

    is_dynamic: bool
    depth: int  # how many specialisations are left, with this one
    # The sizes that the specialisation before this one took its inputs to have.
    earlier_sizes: Mapping[Path, Sizes] = field(default_factory=dict)
    is_taped: bool = False  # its method takes gradients
    starts_tape: bool = False  # and nothing before this graph has dealt with autograd


class Deferred(Function):
    """Nodes that get an executor of their own, which specialises on the calls that reach them."""

    depth: int  # how many specialisations it has left
    earlier_sizes: Mapping[Path, Sizes]
    starts_tape = False


@dataclass(frozen=True)
class Unfused:
    operator: str
    location: str
    reason: str
