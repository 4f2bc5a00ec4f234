"""How far a shadow's answer is from the one that the caller got."""

from typing import Any, NamedTuple

import numpy as np

from .values import leaves, map_leaves, outline

_RELATIVE, _ABSOLUTE = 1e-4, 1e-5  # Floats this close differ only by rounding.


class Difference(NamedTuple):
    is_same: bool
    largest: float = 0.0


def compare(live: Any, shadow: Any) -> Difference:
    if outline(map_leaves(_form, live)) != outline(map_leaves(_form, shadow)):
        return Difference(False)
    found = [_compare_leaves(*pair) for pair in zip(leaves(live), leaves(shadow), strict=True)]
    largest = max((each.largest for each in found), default=0.0)
    return Difference(all(each.is_same for each in found), largest)


def _form(leaf: Any) -> Any:
    """A change of precision alone is no difference."""
    return np.shape(leaf) if isinstance(leaf, np.ndarray | int | float | complex) else leaf


def _compare_leaves(live: Any, shadow: Any) -> Difference:
    if not isinstance(live, np.ndarray | int | float | complex):
        return Difference(True)
    live, shadow = np.asarray(live), np.asarray(shadow)
    wide = np.complex128 if "c" in (live.dtype.kind, shadow.dtype.kind) else np.float64
    expected, actual = live.astype(wide), shadow.astype(wide)
    with np.errstate(all="ignore"):
        gaps = np.abs(actual - expected)
        if live.dtype.kind in "biu" and shadow.dtype.kind in "biu":
            is_same = np.array_equal(live, shadow)
        else:
            is_same = np.allclose(actual, expected, _RELATIVE, _ABSOLUTE, equal_nan=True)
    return Difference(is_same, float(np.max(gaps, initial=0.0, where=np.isfinite(gaps))))
