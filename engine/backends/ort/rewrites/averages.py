"""Keeps the average of a large image accurate."""

from ..builder import Operand
from ..rules.reductions import SHORT_SUM
from ..sizes import product
from ..tensors import reshape
from .driver import Uses, altered


def average_by_rows(x: Operand, uses: Uses) -> Operand | None:
    """One float32 sum over a whole image drifts, so average each row and then the rows.

    Taking the rows for channels is as right in the blocked layout as in the plain one.
    """
    if not x.op.endswith("GlobalAveragePool"):
        return None
    batch, channels, height, width = x.source.shape
    area = product([height, width])
    if isinstance(area, int) and area <= SHORT_SUM:
        return None
    rows = reshape(x.source, (batch, product([channels, height]), 1, width))
    by_row = altered(x, [rows], shape=(*rows.shape[:2], 1, 1))
    return altered(x, [reshape(by_row, (batch, channels, height, 1))])
