"""The routines that take a tile of an image to Winograd's 36 places, and its products back."""

from collections.abc import Callable, Sequence
from functools import partial

from ..machine.elementary import multiply_add
from ..machine.functions import Function, Module
from ..machine.jit import host, install_routine
from ..machine.values import F32, I1, I8, I32, I64, POINTER, VOID, Type, Value
from ..program.heads import WINOGRAD_INPUTS, WINOGRAD_SUM_BITS, WinogradScheme
from ..program.statements import ELEMENT_TYPES

Transform = Callable[[Sequence[Value]], list[Value]]


def transform_image(
    scheme: WinogradScheme, channels: int, source: Value, *arguments: Value
) -> None:
    vector = _vector_of(ELEMENT_TYPES[scheme.places], channels)
    write = partial(install_routine, partial(_write_forward, scheme, vector))
    routine = source.code.imported(f"winograd.forward.{vector.suffix}", write)
    source.code.call(VOID, routine, source, *arguments, source.code.integer(channels))


def transform_back(
    scheme: WinogradScheme, sides: tuple[int, int], width: int, source: Value, *arguments: Value
) -> Value:
    """It gives whether all pixels are finite. Any other value has spread over its whole tile."""
    vector = _vector_of(F32 if scheme.places.kind == "f" else I32, width)
    write = partial(install_routine, partial(_write_back, scheme, vector, sides))
    routine = source.code.imported(f"winograd.back.{vector.suffix}.{sides[0]}.{sides[1]}", write)
    return source.code.call(I1, routine, source, *arguments, source.code.integer(width))


def _scale_and_add(x: Value, factor: float, addend: Value) -> Value:
    return multiply_add(x, factor, addend) if x.type.is_float else x * factor + addend


def _to_places(scheme: WinogradScheme, d: Sequence[Value]) -> list[Value]:
    a, b = scheme.points

    def at_the_end(first: Value, middle: Value, last: Value) -> Value:
        return _scale_and_add(middle, -(a**2 + b**2), first * round((a * b) ** 2) + last)

    places = [at_the_end(*d[0::2])]
    for point, other in ((a, b), (b, a)):
        even, odd = (_scale_and_add(d[n], -(other**2), d[n + 2]) for n in (2, 1))
        places += _scale_and_add(odd, point, even), _scale_and_add(odd, -point, even)
    return [*places, at_the_end(*d[1::2])]


def _to_pixels(scheme: WinogradScheme, count: int, m: Sequence[Value]) -> list[Value]:
    (a, b), last = scheme.points, m[5] * (scheme.gain // scheme.last_gain)
    even, odd = (m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])
    pixels = [m[0] + even[0] + even[1]]
    for n in range(1, count):
        at_a, at_b = odd if n % 2 else even
        rest = at_b * b**n if n < count - 1 else _scale_and_add(at_b, b**n, last)
        pixels.append(_scale_and_add(at_a, a**n, rest))
    return pixels


def _both_ways(
    down: Transform,
    along: Transform,
    load: Callable[[int, int], Value],
    store: Callable[[int, int, Value], None],
) -> None:
    rows = [along([load(y, x) for x in range(WINOGRAD_INPUTS)]) for y in range(WINOGRAD_INPUTS)]
    for x, column in enumerate(zip(*rows, strict=True)):
        for y, result in enumerate(down(column)):
            store(y, x, result)


def _vector_of(element: Type, channels: int) -> Type:
    lanes = 8 * host().vector_bytes // element.bits
    return element.times(lanes if channels >= lanes else lanes // 2)


def _write_forward(scheme: WinogradScheme, vector: Type, module: Module) -> Function:
    code = Function(VOID, POINTER, POINTER, I64, I64, I64, I64)
    source, target, down, along, place_step, channels = code.parameters
    element, lanes = vector.times(1), vector.lanes
    given = element if element.is_float else I8

    def transform(wanted: Value) -> None:
        first = wanted.intrinsic("smin", channels - lanes)  # the last vector steps back
        pixels, places = source.advance(given, first), target.advance(element, first)

        def load(y: int, x: int) -> Value:
            pixel = pixels.advance(given, down * y).advance(given, along * x)
            loaded = pixel.load(given.times(lanes))
            return loaded if element.is_float else loaded.cast("zext", element)

        def store(y: int, x: int, place: Value) -> None:
            places.advance(element, place_step * (y * WINOGRAD_INPUTS + x)).store(place)

        to_places = partial(_to_places, scheme)
        _both_ways(to_places, to_places, load, store)

    code.repeat(0, channels, lanes, transform)
    code.finish()
    return code


def _without_gain(scheme: WinogradScheme, pixel: Value) -> Value:
    """A wrapped sum can be divided exactly by an odd number, and the rest is a power of two."""
    if pixel.type.is_float:
        return pixel
    lost = 32 - WINOGRAD_SUM_BITS
    return pixel * pow(scheme.gain**2 >> lost, -1, 1 << 32) >> lost


def _write_back(
    scheme: WinogradScheme, vector: Type, sides: tuple[int, int], module: Module
) -> Function:
    code = Function(I1, POINTER, POINTER, I64, I64)
    source, target, place_step, width = code.parameters
    element, (height, breadth) = vector.times(1), sides

    def transform(wanted: Value, carried: list[Value]) -> list[Value]:
        first = wanted.intrinsic("smin", width - vector.lanes)
        places, pixels, made = source.advance(element, first), target.advance(element, first), []

        def load(y: int, x: int) -> Value:
            return places.advance(element, place_step * (y * WINOGRAD_INPUTS + x)).load(vector)

        def store(y: int, x: int, pixel: Value) -> None:
            made.append(_without_gain(scheme, pixel))
            pixels.advance(element, width * (y * breadth + x)).store(made[-1])

        down, along = (partial(_to_pixels, scheme, side) for side in sides)
        _both_ways(down, along, load, store)
        # Every place counts in one of the corners.
        corners = (made[0] + made[height - 1]) + (made[-height] + made[-1])
        return [_scale_and_add(corners, 0, carried[0])]

    (zeros,) = code.fold(0, width, vector.lanes, [code.constant(vector, 0)], transform)
    code.finish(zeros.is_nan().as_bits().equals(0))
    return code
