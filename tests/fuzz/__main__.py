"""Fuzzes one parser, guided by coverage. Needs `pip install atheris`.

    python -m tests.fuzz TARGET [--seconds 60]

The corpus and any input that fails are kept in build/fuzz/TARGET.
"""

import argparse
import random
import sys
from pathlib import Path

import atheris

from tests.fuzz.mutation import mutate

_PARSERS = ["jitserve.engine.frontend", "jitserve.engine.ir", "jitserve.api"]

with atheris.instrument_imports(include=_PARSERS):
    from tests.fuzz.targets import TARGETS, fuzzing


def mutate_either_way(data, longest, seed):
    chance = random.Random(seed)
    return (
        mutate(data, chance)[:longest] if chance.random() < 0.7 else atheris.Mutate(data, longest)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    folder = Path("build/fuzz", options.target)
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    flags = [f"-max_total_time={options.seconds}", "-timeout=60", f"-artifact_prefix={folder}/"]
    with fuzzing(options.target) as (seeds, attempt):
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        arguments = [sys.argv[0], *flags, str(corpus)]
        atheris.Setup(arguments, attempt, custom_mutator=mutate_either_way)
        atheris.Fuzz()


main()
