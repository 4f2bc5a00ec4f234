"""Small modules for the tests of the service and the API."""

from functools import cache

import torch

from tests.oracle import archive_of

ENDLESS = 2**62

BASICS = """
def identity(x: Tensor):
    return x

def scale(x: Tensor, factor: float = 2.0):
    return x * factor

def add(a: int, b: int) -> int:
    return a + b

def spin(steps: int) -> int:
    value = 0
    for step in range(steps):
        value = (value * 31 + step) % 1000003
    return value

def refuse(x: int) -> int:
    if x > 0:
        raise ValueError("x must not be positive")
    return x

def lookup(ids: Tensor):
    return torch.index_select(torch.arange(10) * 10, 0, ids)
"""


def spin(steps):
    value = 0
    for step in range(steps):
        value = (value * 31 + step) % 1000003
    return value


def adding(amount):
    """Source whose answer tells which version gave it."""
    return f"{BASICS}\ndef forward(x: int) -> int:\n    return x + {amount}\n"


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0
        self.register_buffer("total", torch.zeros(1))

    def forward(self, delay: int = 0) -> int:
        """Overlapping calls would lose counts, since the delay is between reading and writing."""
        before, value = self.count, 0
        for step in range(delay):
            value = (value * 31 + step) % 1000003
        self.count = before + (1 if value >= 0 else 0)
        return self.count

    @torch.jit.export
    def append(self, digit: int) -> int:
        self.count = self.count * 10 + digit
        return self.count

    @torch.jit.export
    def accumulate(self, x: torch.Tensor):
        self.total.add_(x)
        return self.total


@cache
def counter_archive():
    return archive_of(torch.jit.script(Counter()))


def mlp(width=8):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(4, width), torch.nn.ReLU(), torch.nn.Linear(width, 2)]
    return torch.jit.script(torch.nn.Sequential(*layers).eval())
