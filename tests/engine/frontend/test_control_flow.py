"""Random programs of branches, loops and early exits, on which Python and TorchScript agree."""

import random

import pytest

from jitserve.engine import compile_source

VARIABLES = "abc"


def expression(rng):
    return f"({rng.choice(VARIABLES)} * {rng.randint(1, 5)} + {rng.choice(VARIABLES)}) % 11"


def condition(rng):
    tests = [f"{expression(rng)} > {rng.randint(2, 8)}" for _ in range(rng.randint(1, 2))]
    return rng.choice([" and ", " or not "]).join(tests)


def block(rng, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        lines += statement(rng, depth, in_loop)
    exits = ["return a, b, log", *["break", "continue"] * in_loop]
    if depth and rng.random() < 0.35:
        lines.append(rng.choice(exits))
    return [f"  {line}" for line in lines]


def statement(rng, depth, in_loop):
    match rng.randrange(6 if depth < 4 else 2):
        case 0:
            return [f"{rng.choice(VARIABLES)} = {expression(rng)}"]
        case 1:
            return [f"log.append({expression(rng)})"]
        case 2:
            return [f"if {condition(rng)}:", *block(rng, depth + 1, in_loop)]
        case 3:
            branches = [block(rng, depth + 1, in_loop) for _ in range(2)]
            return [f"if {condition(rng)}:", *branches[0], "else:", *branches[1]]
        case 4:
            header = f"for {rng.choice(VARIABLES)} in range({expression(rng)} % 4):"
            return [header, *block(rng, depth + 1, True)]
    header = f"while len(log) < 40 and ({condition(rng)}):"
    return [header, "  log.append(-1)", *block(rng, depth + 1, True)]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_follows_python(seed):
    body = block(random.Random(seed), 0, False)
    text = "\n".join(["def f(a: int, b: int, c: int):", "  log = [0]", *body, "  return b, c, log"])
    python = {}
    exec(text, python)
    method = compile_source(text).get_method("f")
    method.graph.check()
    for arguments in [(0, 1, 2), (7, 3, 9), (4, 4, 10), (5, 8, 1), (9, 6, 3)]:
        assert method(*arguments) == python["f"](*arguments), text
