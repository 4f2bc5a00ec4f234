"""The statements that multiply matrices: products, Winograd convolutions and attention."""

from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

from ....ir.dtypes import FLOAT32, INT16, UINT8, DType
from ....ir.sizes import Size, divide_up, example_of, product, round_up
from ..machine.arithmetic import Arithmetic
from ..machine.jit import host
from .statements import Head
from .views import View

MOST_TAPS = 4096  # runs in a product's depth; their offsets are on the stack
NEAR_ROWS = 1024  # the most bytes from one row to the next that a CPU foresees
ZERO_SCAN = 64  # the least run of a product that skips zeros: it looks at so many at once
WINOGRAD_INPUTS = 6  # along each side of a tile
WINOGRAD_SKEW = 16  # words after each place of the tiles, so that places share no set of a cache
_NARROWEST_VECTOR_BYTES, _WIDEST_PANEL_BYTES = 16, 256
_SPARSE_VECTORS = 10  # a tile that skips zeros has one row, so it needs more sums side by side


class Panels(NamedTuple):
    """How a matrix on the right is read: `width` adjacent columns at a time.

    A panel begins at the address that the matrix's view gives for its first column. Few rows take
    several panels `abreast`, to have enough sums in flight.
    """

    width: int
    step: Size  # from one row to the next
    group: int = 1  # a row has so many elements for each column
    abreast: int = 1
    steps_back: bool = False  # The last one ends where the matrix does.

    @property
    def span(self) -> int:
        return self.width * self.abreast

    def footprint(self, matrix: View, depth: Size) -> View:
        last = matrix.rank - 1
        count = divide_up(matrix.shape[last], self.span) * self.abreast
        starts = matrix.sliced(last, 0, count, self.width)
        if self.steps_back:
            starts = matrix.sliced(last, 0, 2, matrix.shape[last] - self.width)
        return starts.with_new_axis(0, depth, self.step).with_new_axis(
            0, self.width * self.group, 1
        )


def panel_width(columns: Size, sums: DType, skips_zeros: bool = False) -> int:
    """The width that takes least time, counting the columns beyond the matrix's own."""
    count, lanes = example_of(columns), host().vector_bytes // sums.itemsize

    if count <= lanes // 2:  # as in a group of a convolution
        return max(lanes // 2, _NARROWEST_VECTOR_BYTES // sums.itemsize)

    def cost(width: int) -> float:
        vectors = width // gcd(width, lanes)  # a row's broadcast and epilogue are spread over them
        is_ragged = vectors % 2 and vectors % 3  # then the last tile is one vector wide
        return example_of(round_up(count, width)) * (1 + (0.5 if is_ragged else 0.25) / vectors)

    widest = max(_WIDEST_PANEL_BYTES // sums.itemsize, skips_zeros * _SPARSE_VECTORS * lanes)
    three_narrow = 3 * host().native_vector_bytes // sums.itemsize
    return min([*range(lanes, widest + 1, lanes), three_narrow], key=cost)


def pass_vectors(vectors: int) -> int:
    """How many of a panel's vectors a whole tile takes in one pass over the depth."""
    across = (4, 3, 2) if host().vector_registers > 16 else (2, 3)
    return next((n for n in across if vectors % n == 0), min(vectors, across[0]))


class Axis(NamedTuple):
    length: Size
    stride: Size


@dataclass(frozen=True, eq=False)
class Product(Head):
    """Sums `left * right`. The last axis holds the columns.

    The sum runs over several axes of the left operand, as over a convolution's window, and over as
    many rows of the right one. Axes along which the right operand does not vary count rows.
    A third operand flags the rows that are needed, and the sums of the others are zero.
    """

    depth: tuple[Axis, ...]
    panels: Panels
    arithmetic: Arithmetic  # a step along the last axis of the depth takes a group of elements
    skips_zeros: bool = False  # of the left operand
    goes_backwards: Size = 0  # 1 to take the panels from the last, which a cache may still hold

    @property
    def multiply_adds(self) -> Size:
        return product(axis.length for axis in self.depth)

    @property
    def footprints(self) -> list[View]:
        left, right, *needed = self.reads
        for axis in self.depth:
            left = left.with_new_axis(0, *axis)
        left = left.with_new_axis(0, self.panels.group, 1)
        return [self.target, left, self.panels.footprint(right, self.multiply_adds), *needed]


class WinogradScheme(NamedTuple):
    """The places of a tile stand for 0, the two points, their negatives, and infinity."""

    points: tuple[float, float]
    places: DType
    gain: int = 1  # along each side of the transformed filters
    last_gain: int = 1  # instead, for infinity


# By the image's dtype. In floats, these points round less than 1 and 2 do. In integers, the gains
# make the filters whole and keep them within 16 bits, and the result is exact.
WINOGRAD_SCHEMES = {
    FLOAT32: WinogradScheme((0.5**0.5, 2**0.5), FLOAT32),
    UINT8: WinogradScheme((1, 2), INT16, gain=24, last_gain=6),
}
WINOGRAD_SUM_BITS = 26  # integer sums wrap, and the gain takes 6 of their 32 bits


@dataclass(frozen=True, eq=False)
class Winograd(Head):
    """A convolution from 36 multiplications for each tile. It declines what is not finite.

    The last axes are height, width and output channels. Operands: the image, whose channels are
    adjacent and which is padded to whole tiles; the transformed filters, where each panel has the
    rows for every place in a tile; and room for the transforms of `tiles` tiles.
    """

    own_axes = 3
    sides: tuple[int, int]  # of a tile's result
    planes: Axis  # of a window in three dimensions
    channels: int
    panels: Panels
    tiles: int
    reason: int

    @property
    def multiply_adds(self) -> Size:
        return 48 * (self.depth + 16) // product(self.sides)

    @property
    def depth(self) -> int:
        """In steps, each of which takes a word of a row."""
        return example_of(self.planes.length) * self.channels // self.panels.group

    @property
    def footprints(self) -> list[View]:
        image, filters, room = self.reads
        for axis, side in enumerate(self.sides, image.rank - 3):
            whole = round_up(image.shape[axis], side)
            image = image.sliced(axis, 0, whole - side + WINOGRAD_INPUTS)
        filters = self.panels.footprint(filters, WINOGRAD_INPUTS**2 * self.depth)
        image = image.with_new_axis(0, *self.planes).with_new_axis(0, self.channels, 1)
        return [self.target, image, filters, room.buffer.whole]


@dataclass(frozen=True, eq=False)
class Attend(Head):
    """Attention, a block of queries at a time, so that the scores never leave the cache.

    Operands: the queries; the keys, transposed; the values; the scale; how many keys each query may
    see at most; room for the scores of `queries` queries; and any masks to add in turn.
    """

    features: Axis  # of a query
    keys: Size
    key_stride: Size
    key_panels: Panels
    value_panels: Panels
    queries: int
    mask_steps: tuple[Size, ...]  # from one key to the next
    blind_gives_zeros: bool

    @property
    def multiply_adds(self) -> Size:
        return 3 * self.keys

    @property
    def footprints(self) -> list[View]:
        query, key, value, scale, visible, room, *masks = self.reads
        key = key.with_new_axis(key.rank, self.keys, self.key_stride)
        return [
            *(self.target, query.with_new_axis(0, *self.features), scale, visible),
            self.key_panels.footprint(key, self.features.length),
            self.value_panels.footprint(value, self.keys),
            room.buffer.whole,
            *(
                m.with_new_axis(0, self.keys, n)
                for m, n in zip(masks, self.mask_steps, strict=True)
            ),
        ]
