"""How far each part of a result is from torch's."""

import math
from typing import Any

import numpy as np

from .latencies import Report
from .outputs import parts_of

_TOLERANCES = {"bfloat16": 2e-2, "float16": 1e-2, "float32": 1e-4, "complex64": 1e-4}
_DOUBLE_TOLERANCE = 1e-9
_ABSENT = object()


def differences(found: Any, expected: Any, tolerance: float | None) -> dict[str, Report]:
    ours, theirs = dict(parts_of(found)), dict(parts_of(expected))
    return {
        name: _difference(ours.get(name, _ABSENT), theirs.get(name, _ABSENT), tolerance)
        for name in ours | theirs
    }


def _difference(found: Any, expected: Any, tolerance: float | None) -> Report:
    difference, allowed, mismatch = 0.0, 0.0, None
    if _type_of(found) != _type_of(expected):
        difference, mismatch = math.inf, f"in type: torch gives {_type_of(expected)}"
    elif isinstance(expected, np.ndarray | list | int | float | complex):
        difference, allowed = _numeric_difference(np.array(found), np.array(expected))
        if not isinstance(expected, np.ndarray):  # A script's floats mostly come from float32.
            tolerance = _TOLERANCES["float32"] if tolerance is None else tolerance
        elif tolerance is None:
            tolerance = _TOLERANCES.get(expected.dtype.name, _DOUBLE_TOLERANCE)
        allowed *= tolerance
    elif found != expected:
        difference, mismatch = math.inf, f"from torch's {expected!r}"
    kind = _type_of(found)
    return {"type": kind, "difference": difference, "allowed": allowed, "mismatch": mismatch}


def _numeric_difference(found: Any, expected: Any) -> tuple[float, float]:
    """The largest difference, and the scale that a tolerance applies to: none, for integers."""
    differs = (found != expected) & ((found == found) | (expected == expected))  # NaN equals NaN
    if expected.dtype.kind in "biu":
        gaps = found[differs].astype(object) - expected[differs].astype(object)
        return float(np.abs(gaps).max(initial=0)), 0.0
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    found, expected = found.astype(wide), expected.astype(wide)
    gaps = np.nan_to_num(np.abs(found[differs] - expected[differs]), nan=np.inf, posinf=np.inf)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return float(gaps.max(initial=0)), float(scale)


def _type_of(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name}{list(value.shape)}"
    if isinstance(value, list):
        return f"list of {len(value)}"
    return "nothing" if value is _ABSENT else type(value).__name__
