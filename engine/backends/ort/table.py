"""The table of lowering rules. A missing entry means that the operator is not supported."""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}


def lowers(*kinds: str) -> Callable[[R], R]:
    """Register a rule. It takes the builder, then the node's inputs as the schema orders them.

    Tensors come as operands, and numbers as themselves or as symbols. A rule turns down a form
    that it cannot match exactly with `require`, or by not fitting its arguments.
    """

    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register
