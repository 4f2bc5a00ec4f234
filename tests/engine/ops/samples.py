"""Guesses arguments for any operator from its schema. Enough of the guesses are valid calls."""

import random

import numpy as np

from jitserve.engine.ir.objects import CPU
from jitserve.engine.ir.types import (
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    INT,
    NUMBER,
    STR,
    TENSOR,
    ListType,
    OptionalType,
)

DTYPES = ("float32",) * 6 + ("int64", "int64", "bool", "complex64")
INDEX_NAMES = {"index", "indices", "target", "offsets", "repeats", "sorter", "lengths"}
MASK_NAMES = {"mask", "condition", "attn_mask"}
VECTOR_NAMES = {"bias", "running_mean", "running_var", "window", "boundaries", "tau", "vec"}
WORDS = {
    "equation": ["ij", "ij->ji", "...", "ij,jk", "...,..."],
    "reduce": ["sum", "amax", "add"],
    "indexing": ["ij", "xy"],
    "rounding_mode": ["floor", "trunc"],
    "ord": ["fro", "nuc"],
    "p": ["fro"],
}


class NoGuess(Exception):
    """The schema has an argument of a type that nothing here can make."""


class Guess:
    """Small sizes, and numbers such as 0 and 1: with those, kernels are tempted to skip a copy."""

    def __init__(self, rng: random.Random, dtypes=DTYPES, sizes=(1, 2, 2, 3)):
        self.rng = rng
        self.rank = rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5])
        self.size = rng.choice(sizes)
        self.dtype = rng.choice(dtypes)

    def arguments(self, schema):
        return [
            argument.default
            if argument.has_default and self.rng.random() < 0.7
            else self.value(argument.type, argument)
            for argument in schema.arguments
        ]

    def value(self, type_, argument):
        choice = self.rng.choice
        if type_ is TENSOR:
            return self.tensor(argument.name)
        if isinstance(type_, OptionalType):
            return None if self.rng.random() < 0.4 else self.value(type_.element, argument)
        if isinstance(type_, ListType):
            return self.items(type_.element, argument)
        if type_ is INT:
            return choice([4, 6, 6] if "dtype" in argument.name else [0, 1, 1, -1, 2, self.size])
        options = {
            FLOAT: [0.0, 0.5, 1.0, 2.0],
            NUMBER: [0, 1, 2, 0.5],
            COMPLEX: [1j],
            BOOL: [False, True],
            DEVICE: [CPU],
            STR: WORDS.get(argument.name, [argument.default] * isinstance(argument.default, str)),
        }
        if not options.get(type_):
            raise NoGuess(type_)
        return choice(options[type_])

    def items(self, element, argument):
        count = argument.list_size or self.rng.choice([1, 2, self.rank, max(self.rank - 2, 1)])
        if element is not INT:
            return [self.value(element, argument) for _ in range(count)]
        if "dim" in argument.name:
            return self.rng.sample(range(count), count)
        return [self.rng.choice([int("pad" not in argument.name), self.size])] * count

    def tensor(self, name):
        rank, dtype = self.rank, self.dtype
        if name != "self" and self.rng.random() < 0.3:
            rank = self.rng.choice([0, 1, 1, 2])
        if name in VECTOR_NAMES:
            rank = 1
        if name in INDEX_NAMES | MASK_NAMES and self.rng.random() < 0.8:
            dtype = "int64" if name in INDEX_NAMES else "bool"
        count = self.size**rank
        if np.dtype(dtype).kind in "biu":
            values = [self.rng.randrange(max(self.size, 1)) for _ in range(count)]
        else:
            values = [self.rng.random() for _ in range(count)]
        tensor = np.array(values).astype(dtype).reshape((self.size,) * rank)
        return tensor.T if self.rng.random() < 0.2 else tensor
