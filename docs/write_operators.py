"""Run this to rewrite the lists at the end of operators.md from the operator registry."""

import textwrap
from collections import defaultdict
from pathlib import Path

from jitserve.engine.ir.operators import all_operators, overloads_of
from jitserve.engine.prims.lower.registry import lowered_kinds

PAGE = Path(__file__).with_name("operators.md")
MARKER = "<!-- The rest of this page is written by docs/write_operators.py. -->"


def heading_for(kind: str) -> tuple[int, str]:
    """The section that lists an operator, after a number that puts the sections in order."""
    overloads = overloads_of(kind)
    if kind in lowered_kinds():
        return -1, "Compiled"
    if any(overload.decomposition for overload in overloads):
        return 0, "Decomposed"
    if all(overload.pure_form for overload in overloads):
        return 1, "In place"
    return 2, "NumPy only"


def render() -> str:
    sections = defaultdict(list)
    for kind in dict.fromkeys(operator.schema.name for operator in all_operators()):
        sections[heading_for(kind)].append(f"`{kind.removeprefix('aten::')}`")
    parts = [PAGE.read_text().partition(MARKER)[0] + MARKER]
    for (_, heading), names in sorted(sections.items()):
        parts += [f"### {heading} ({len(names)})", textwrap.fill(", ".join(names), 100)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
