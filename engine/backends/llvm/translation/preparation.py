"""The backend's own rewrites, which spell out what it then translates."""

from dataclasses import replace

from ....ir.dtypes import FLOAT32
from ....ir.sizes import divide_up, example_of, product
from ....prims.composites import Attention, Composite
from ....prims.computation import Computation
from ....prims.joins import pad
from ....prims.products import Convolution
from ....prims.rewrites import Uses, rewritten
from ....prims.term import Term
from ..program.heads import WINOGRAD_OUTPUTS
from .formulas import formula_of
from .winograd import WINOGRAD_SPARE, WinogradConvolution

_FEWEST_WINOGRAD_CHANNELS = 16
_FEWEST_WINOGRAD_TILES = 8  # with fewer, reading filters that are four times as large costs more


def prepared(computation: Computation) -> Computation:
    return rewritten(computation, _expand_composite, _pad_first)


def is_claimed(op: Composite) -> bool:
    return isinstance(op, Attention) or formula_of(op) is not None


def _expand_composite(term: Term, uses: Uses) -> Term | None:
    if isinstance(term.op, Composite) and not is_claimed(term.op) and not term.is_known:
        return term.op.expand(*term.operands)
    return None


def _pad_first(term: Term, uses: Uses) -> Term | None:
    """A convolution reads its zeros from memory, where its input is written straight between."""
    op = term.op
    if not isinstance(op, Convolution) or term.is_known:
        return None
    x, filters = term.operands
    unpadded = replace(op, padding=((0, 0),) * len(op.stride))
    if not _suits_winograd(term, op):
        return unpadded(pad(x, op.padding), filters)
    tiled = [(before, after + WINOGRAD_SPARE) for before, after in op.padding[-2:]]
    winograd = WinogradConvolution(op.stride, unpadded.padding, op.dilation)
    return winograd(pad(x, [*op.padding[:-2], *tiled]), filters)


def _suits_winograd(term: Term, op: Convolution) -> bool:
    x, filters = term.operands
    if x.ndim < 4 or op.groups != 1 or filters.shape[-2:] != (3, 3):
        return False
    if op.stride[-2:] != (1, 1) or op.dilation[-2:] != (1, 1):
        return False
    if (
        x.dtype != FLOAT32
        or not filters.is_known
        or min(filters.shape[:2]) < _FEWEST_WINOGRAD_CHANNELS
    ):
        return False
    height, width = map(example_of, term.shape[-2:])
    batch = example_of(term.shape[0] * product(term.shape[2:-2]))
    tiles = batch * product(divide_up(size, WINOGRAD_OUTPUTS) for size in (height, width))
    is_full = 2 * batch * height * width > tiles * WINOGRAD_OUTPUTS**2
    return tiles >= _FEWEST_WINOGRAD_TILES and is_full
