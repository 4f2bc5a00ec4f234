"""Names for terms and computations that are the same in every process, for the cache on disk."""

from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np
from blake3 import blake3

from ..ir.dtypes import Tensor
from ..ir.sizes import Opaque, Polynomial, Symbol, resolved
from .computation import Computation
from .sources import Constant
from .term import Literal, Term, walk


class Fingerprints:
    """They cover the contents of constants, so two that are equal stand for the same values."""

    def __init__(self) -> None:
        self.constants: dict[str, Tensor] = {}
        self._of_terms: dict[Term, str] = {}
        self._of_constants: dict[Constant, str] = {}
        self._symbols: dict[Symbol, int] = {}

    def of_computation(self, computation: Computation) -> str:
        ports = self._spelled((tuple(computation.inputs), tuple(computation.results)))
        loops = [None, *(symbol for symbol in self._symbols if symbol.is_loop_index)]
        conditions = [sorted(map(self._spelled, computation.conditions.of_loop(i))) for i in loops]
        symbols = [(s.example, s.least, s.varies, s.is_loop_index) for s in self._symbols]
        return _digest(f"{ports} {conditions} {symbols} {computation.may_pause}")

    def of(self, term: Term) -> str:
        known = self._of_terms
        for part in walk([term], known.__contains__):
            if part not in known:
                operands = [known[x] for x in part.operands]
                known[part] = _digest(f"{self._spelled((part.op, part.dtype))}{operands}")
        return known[term]

    def _spelled(self, held: Any) -> str:
        match held:
            case None | int() | float() | str() | Enum() | np.generic():
                return ascii(held)
            case tuple():
                return f"{type(held).__name__}({', '.join(map(self._spelled, held))})"
            case np.dtype():
                return held.name
            case Term():
                return self.of(held)
            case Constant():
                return self.of_constant(held)
            case Literal():
                return f"{type(held).__name__}{self._spelled((held.value, held.dtype))}"
            case Symbol():
                return f"s{self._symbols.setdefault(held, len(self._symbols))}"
            case Opaque():
                return f"{held.function.__name__}{self._spelled((held.left, held.right))}"
            case Polynomial():
                return self._of_size(held)
            case _ if is_dataclass(held):
                compared = tuple(getattr(held, f.name) for f in fields(held) if f.compare)
                return f"{type(held).__module__}.{type(held).__name__}{self._spelled(compared)}"
        raise TypeError(f"a {type(held).__name__} has no fingerprint")

    def _of_size(self, polynomial: Polynomial) -> str:
        if isinstance(size := resolved(polynomial), int):
            return str(size)
        for symbol in sorted(size.symbols, key=lambda symbol: symbol.serial):
            self._spelled(symbol)  # which numbers them in an order that no hash decides
        return str(sorted((sorted(map(self._spelled, m)), n) for m, n in size.summands))

    def of_constant(self, constant: Constant) -> str:
        if constant not in self._of_constants:
            array = constant.array
            digest = blake3(f"{array.dtype} {array.shape} {array.strides}".encode())
            digest.update(array.ravel("K").view(np.uint8).data)
            self._of_constants[constant] = name = digest.hexdigest() + "u" * (
                not array.flags.aligned
            )
            self.constants[name] = array
        return self._of_constants[constant]


def _digest(text: str) -> str:
    return blake3(text.encode()).hexdigest()
