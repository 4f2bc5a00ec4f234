"""The driver of small rewrite rules."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from ..ir import Block, Graph, Node, Value, constant_of
from ..ir.types import ANY, Type
from .alias import AliasAnalysis
from .editing import constant_before, insert_before, replace_node

# What takes the place of the node's outputs, or None if the rule does not apply.
Replacement = Value | Sequence[Value] | None
Rule = Callable[[Node, "Rewriter"], Replacement]

ANY_KIND = "*"


class RuleSet:
    """Rules by node kind. `+` combines two sets."""

    def __init__(self, rules: Iterable[tuple[str, Rule]] = ()) -> None:
        self._rules = list(rules)

    def __add__(self, other: "RuleSet") -> "RuleSet":
        return RuleSet(self._rules + other._rules)

    def rewrites(self, *kinds: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self._rules += [(kind, rule) for kind in kinds]
            return rule

        return register

    def apply(self, graph: Graph) -> bool:
        """One sweep in execution order, so a rule sees the rewritten form of its operands."""
        by_kind: defaultdict[str, list[Rule]] = defaultdict(list)
        for kind, rule in self._rules:
            by_kind[kind].append(rule)
        rewriter = Rewriter(graph, by_kind)
        rewriter.sweep(graph.block)
        return rewriter.changed


class Rewriter:
    """What a rule may ask and do. New nodes go just before the one being rewritten."""

    def __init__(self, graph: Graph, rules: defaultdict[str, list[Rule]]) -> None:
        self.changed = False  # a rule that edits a node and keeps it sets this
        self._graph = graph
        self._rules = rules
        self._node = graph.return_node

    @cached_property
    def alias(self) -> AliasAnalysis:
        """Built on first use, so a rule must consult it before it starts to edit."""
        return AliasAnalysis(self._graph)

    def constant(self, held: Any, declared: Type = ANY) -> Value:
        return constant_before(self._node, held, declared)

    def insert(self, kind: str, inputs: Iterable[Value], type_: Type) -> Value:
        return insert_before(self._node, kind, inputs, [type_]).output()

    def sweep(self, block: Block) -> None:
        for node in block.nodes:
            for inner in self._reachable_blocks(node):
                self.sweep(inner)
            self._rewrite(node)

    @staticmethod
    def _reachable_blocks(node: Node) -> Sequence[Block]:
        if node.kind == "prim::If" and (arm := taken_arm(node)):
            return [arm]
        return node.blocks

    def _rewrite(self, node: Node) -> None:
        self._node = node
        for rule in self._rules[node.kind] or self._rules[ANY_KIND]:
            replacement = rule(node, self)
            if replacement is not None:
                self._replace(
                    node, [replacement] if isinstance(replacement, Value) else replacement
                )
                return

    def _replace(self, node: Node, values: Sequence[Value]) -> None:
        if "alias" in vars(self):
            for new, old in zip(values, node.outputs, strict=True):
                self.alias.inherit(new, old)
        replace_node(node, values)
        self.changed = True


def taken_arm(branch: Node) -> Block | None:
    """The arm that an `If` always takes, if its condition is constant."""
    condition = constant_of(branch.input())
    return None if condition is None else branch.blocks[0 if condition else 1]
