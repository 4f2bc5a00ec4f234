"""The global names that every program has, with or without importing them."""

import math
from typing import Any

from ...ir import dtypes
from .symbols import Builtin, Known, Program, Symbol

_ALIASES = {
    "F": "torch.nn.functional",
    "nn": "torch.nn",
    "ops": "torch.ops",
    "Tensor": "torch.Tensor",
    "annotate": "torch.jit.annotate",
    "fork": "torch.jit.fork",
    "inf": "math.inf",
    "nan": "math.nan",
}
_TRANSPARENT_MODULES = ("builtins.", "typing.", "typing_extensions.", "enum.", "collections.abc.")

_DTYPE_NICKNAMES = {"short": 2, "int": 3, "long": 4, "half": 5, "float": 6, "double": 7}
DTYPE_CODES = {
    **{entry.dtype.name: entry.code for entry in dtypes.SCALAR_TYPES},
    **_DTYPE_NICKNAMES,
    "cfloat": 9,
    "cdouble": 10,
    "qint8": 12,
    "quint8": 13,
    "qint32": 14,
}
_TORCH_CODES = {
    **DTYPE_CODES,
    "strided": 0,
    "sparse_coo": 1,
    "contiguous_format": 0,
    "preserve_format": 1,
    "channels_last": 2,
    "channels_last_3d": 3,
    "per_tensor_affine": 0,
    "per_channel_affine": 1,
}
_NUMBERS = {"pi": math.pi, "e": math.e, "tau": math.tau, "inf": math.inf, "nan": math.nan}
_CONSTANTS: dict[str, Any] = {
    **{f"torch.{name}": code for name, code in _TORCH_CODES.items()},
    **{
        f"{module}.{name}": n
        for module in ("math", "numpy", "torch")
        for name, n in _NUMBERS.items()
    },
    "torch.newaxis": None,
    "infj": complex(0, math.inf),
    "nanj": complex(0, math.nan),
}

_OPERATOR_PREFIXES = {
    **dict.fromkeys(["torch", "math", "cmath", "torch.Tensor", "torch.nn.functional"], "aten::"),
    **dict.fromkeys(
        ["torch._C._nn", "torch._VF", "torch.functional", "torch.nn.utils.rnn"], "aten::"
    ),
    **{f"torch.{family}": f"aten::{family}_" for family in ("linalg", "fft", "special")},
    "torchvision.ops": "torchvision::",
}


def builtin_named(path: str) -> Builtin | Known:
    """The meaning of a full path such as `typing.List` or `torch.float32`."""
    for module in _TRANSPARENT_MODULES:
        path = path.removeprefix(module)
    return Known(_CONSTANTS[path]) if path in _CONSTANTS else Builtin(path)


def resolve_global(program: Program, path: str) -> Symbol:
    """A dotted name that the program does not define is taken for a builtin."""
    if (found := program.find(path)) is not None:
        return found
    root, dot, rest = path.partition(".")
    return builtin_named(_ALIASES.get(root, root) + dot + rest)


def operator_named(path: str) -> str | None:
    """The operator that a path stands for, if it has the form of one."""
    module, _, name = path.rpartition(".")
    match path.split("."):
        case ["torch", "ops", namespace, operator, *overload] if len(overload) <= 1:
            return f"{namespace}::{operator}"
    return _OPERATOR_PREFIXES[module] + name if module in _OPERATOR_PREFIXES else None
