"""Runs the specifications in `specs/`: IR text with the expected lines beside it.

A file is named after a pass, and `## title` begins each case. Its directives are:

    # CHECK: text      comes in the result, after the previous CHECK
    # CHECK-NOT: text  comes nowhere in the result
    # UNCHANGED        the pass leaves the graph alone, and says so

The constants of `LITERALS` need no declaration.
"""

import re
from pathlib import Path

import pytest

from jitserve.engine import parse_ir
from jitserve.engine.passes import pipeline

PASSES = {run_pass.__name__: run_pass for run_pass in (*pipeline.SIMPLIFICATION, pipeline.optimize)}
LITERALS = {
    "zero": "int = prim::Constant[value=0]()",
    "one": "int = prim::Constant[value=1]()",
    "two": "int = prim::Constant[value=2]()",
    "half": "float = prim::Constant[value=0.5]()",
    "true": "bool = prim::Constant[value=1]()",
    "false": "bool = prim::Constant[value=0]()",
    "none": "NoneType = prim::Constant()",
    "message": 'str = prim::Constant[value="refused"]()',
}


def read_cases():
    for path in sorted(Path(__file__).with_name("specs").glob("*.ir")):
        for section in path.read_text().split("## ")[1:]:
            title, _, text = section.partition("\n")
            yield pytest.param(PASSES[path.stem], text, id=f"{path.stem}: {title}")


def with_literals(text):
    used = [f"\n  %{name} : {rest}" for name, rest in LITERALS.items() if f"%{name}" in text]
    return text.replace("):", "):" + "".join(used), 1)


@pytest.mark.parametrize(("run_pass", "text"), list(read_cases()))
def test_specification(run_pass, text):
    graph = parse_ir(with_literals(text))
    before = str(graph)
    changed = run_pass(graph)
    graph.check()
    rest = after = str(graph)
    directives = re.findall(r"^# (CHECK-NOT|CHECK|UNCHANGED):? ?(.*)$", text, re.MULTILINE)
    assert directives
    assert changed == (after != before) == (directives != [("UNCHANGED", "")]), after
    for directive, expected in directives:
        if directive == "CHECK":
            assert expected in rest, after
            rest = rest.partition(expected)[2]
        elif directive == "CHECK-NOT":
            assert expected not in after
