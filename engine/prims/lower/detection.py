"""Non-maximum suppression, as a loop in which each box meets all the others."""

from typing import Any

from ...ir.conditions import conditions_in_force
from ...ir.dtypes import BOOL, FLOAT64, INT32
from ...ir.refusal import require
from ...ir.sizes import require_same, size_of
from ..elementwise import convert, equal, maximum, minimum, not_equal, widen
from ..indexing import take
from ..loops import carry, finish_loop
from ..sources import iota
from ..term import Term
from ..views import full, selected, sliced
from .operands import as_term
from .registry import lowers

# It spares no work on boxes that are already beaten, as the kernel does, and it cannot pause.
_MOST_BOXES = 6000


@lowers("torchvision::_surviving_boxes")
def surviving_boxes(boxes: Term, order: Term, threshold: Any) -> Term:
    count = order.numel
    require(count <= _MOST_BOXES, "NumPy is faster on so many boxes")
    require_same(boxes.shape[1], 4)
    sides = [take(selected(widen(boxes), 1, side), 0, order) for side in range(4)]
    areas = (sides[2] - sides[0]) * (sides[3] - sides[1])
    index = conditions_in_force().new_loop_index()
    (survives,) = carry(index, [full([count], True, BOOL)])

    def own(row: Term) -> Term:
        return sliced(row, 0, size_of(index), 1)

    width, height = (
        maximum(minimum(high, own(high)) - maximum(low, own(low)), 0)
        for low, high in (sides[::2], sides[1::2])
    )
    shared = width * height
    overlap = shared / (own(areas) + areas - shared)
    # Torch compares in float64, which would halve the vectors.
    exact = as_term(threshold, FLOAT64)
    limit = convert(exact, overlap.dtype)
    is_too_high = (overlap > limit) | (equal(overlap, limit) & (convert(limit, FLOAT64) > exact))
    # A survivor overlaps no earlier one, so only the box itself must be spared.
    is_beaten = is_too_high & own(survives) & not_equal(convert(iota(count), INT32), size_of(index))
    return finish_loop(index, count, [survives], [survives & ~is_beaten])[0]
