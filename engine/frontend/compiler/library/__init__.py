"""The parts of torch that are Python, rewritten in TorchScript in the files beside this one.

Each function is a macro: its `if`s on types, on None and on constant arguments are settled at
the call, so only the operators that the call needs are emitted.
"""

import ast
from functools import cache
from importlib.resources import files
from typing import Any, NoReturn

from ..symbols import Macro, Program

_FILES = {
    "torch": "torch",
    "torch.Tensor": "tensor",
    "torch.nn.functional": "functional",
    "upgraders": "upgraders",
}


class _Library(Program):
    def __init__(self, stem: str) -> None:
        super().__init__(_never_runs)
        text = files(__name__).joinpath(f"{stem}.script").read_text(encoding="utf-8")
        for definition in ast.parse(text).body:
            if isinstance(definition, ast.FunctionDef):
                self.defined[definition.name] = Macro(definition, self)

    def find(self, path: str) -> Macro | None:
        found = self.defined.get(path)
        return found if isinstance(found, Macro) else None


def _never_runs(*_: Any) -> NoReturn:
    raise AssertionError("a library has no globals to evaluate")


_load = cache(_Library)


def find_macro(path: str) -> Macro | None:
    module, _, name = path.rpartition(".")
    return _load(_FILES[module]).find(name) if module in _FILES else None
