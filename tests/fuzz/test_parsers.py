import random

import pytest

from jitserve.engine import IRError, Module, parse_ir
from tests.fuzz.mutation import mutate
from tests.fuzz.targets import TARGETS, fuzzing

MUTANTS = 200


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_gives_a_result_or_a_refusal(name):
    chance = random.Random(0)
    with fuzzing(name) as (seeds, attempt):
        assert attempt(seeds[-1]), "the seed itself is refused, so its mutants prove little"
        for _ in range(MUTANTS):
            attempt(mutate(chance.choice(seeds), chance))


def test_a_constant_that_belies_its_type_is_refused():
    graph = parse_ir("""
        graph():
          %sizes : int[] = prim::Constant()
          %size : int = prim::ListUnpack(%sizes)
          return (%size)""")
    with pytest.raises(IRError, match="declared type"):
        Module.from_graph(graph)()
