"""The typed SSA graph that every other part of the engine reads and writes."""

from .attributes import AttributeKind
from .block import Block
from .constants import constant_of, is_constant
from .function import Function
from .graph import Graph
from .node import Node
from .parser import parse_ir
from .profile_node import ProfileIValueOp, ProfileOp
from .value import Use, Value

__all__ = [
    "AttributeKind",
    "Block",
    "Function",
    "Graph",
    "Node",
    "ProfileIValueOp",
    "ProfileOp",
    "Use",
    "Value",
    "constant_of",
    "is_constant",
    "parse_ir",
]
