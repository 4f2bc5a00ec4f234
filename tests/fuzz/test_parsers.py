import random

import pytest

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
