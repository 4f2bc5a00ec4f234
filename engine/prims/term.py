"""Terms: immutable tensors with a dtype and a symbolic shape, but no memory and no strides."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ..ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, Tensor
from ..ir.refusal import Refusal
from ..ir.sizes import Polynomial, Shape, Size, Symbol, broadcast_shapes, product

FLOATS = frozenset([FLOAT32, FLOAT64])
INTEGERS = frozenset([INT32, INT64])
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {BOOL}
ORDERED = NUMBERS | {BOOL}

Signature = tuple[DType, Shape]


@dataclass(frozen=True)
class Primitive:
    """An operation with its fixed parameters. Calling it on terms makes a term."""

    is_view: ClassVar[bool] = False  # it only rearranges the indices of its first operand
    is_input: ClassVar[bool] = False  # its value differs between calls, whatever its operands

    def infer(self, *operands: Any) -> Signature:
        """The result's dtype and shape. What it asks of sizes becomes conditions."""
        raise NotImplementedError

    def evaluate(self, *operands: Any) -> Tensor:
        """The result on NumPy, for constants. All sizes are ints by then."""
        raise NotImplementedError

    def multiply_adds(self, term: Term) -> Size:
        return 0

    def elements_touched(self, term: Term) -> Size:
        """How many are read and written if it runs alone."""
        return 0 if self.is_view else term.numel + sum(x.numel for x in term.operands)

    def __call__(self, *operands: Term) -> Term:
        return Term(self, operands, *self.infer(*operands))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        def find(held: Any) -> frozenset[Symbol]:
            if type(held) is tuple:
                return frozenset().union(*map(find, held))
            return held.symbols if isinstance(held, Polynomial) else frozenset()

        return find(tuple(vars(self).values()))

    def with_sizes(self, change: Callable[[Size], Size]) -> Self:
        def visit(held: Any) -> Any:
            if type(held) is tuple:
                return tuple(map(visit, held))
            return change(held) if isinstance(held, Polynomial) else held

        if not self.symbols:
            return self
        return replace(self, **{f.name: visit(getattr(self, f.name)) for f in fields(self)})

    def loops_of(self, operands: tuple[Term, ...]) -> frozenset[Symbol]:
        """The indices of the loops in whose every iteration the result is another."""
        own = (symbol for symbol in self.symbols if symbol.is_loop_index)
        return frozenset(own).union(*(x.loops for x in operands))


class Term:
    """Python's operators are elementwise, and want one dtype on both sides. `==` is identity."""

    __slots__ = ("dtype", "is_known", "loops", "op", "operands", "shape")

    def __init__(self, op: Primitive, operands: tuple[Term, ...], dtype: DType, shape: Shape):
        self.op, self.operands, self.dtype, self.shape = op, operands, dtype, shape
        self.loops = op.loops_of(operands)
        # Whether it can be evaluated now, as all that derives from weights alone can.
        self.is_known: bool = not (op.is_input or op.symbols) and all(x.is_known for x in operands)

    def __copy__(self) -> Term:
        return Term(self.op, self.operands, self.dtype, self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return product(self.shape)

    def like(self, other: Operand) -> Term:
        """A number as a term of this one's dtype."""
        return other if isinstance(other, Term) else literal(other, self.dtype)

    def __add__(self, other: Operand) -> Term:
        return add(self, other)

    def __sub__(self, other: Operand) -> Term:
        return subtract(self, other)

    def __rsub__(self, other: Operand) -> Term:
        return subtract(other, self)

    def __mul__(self, other: Operand) -> Term:
        return multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Term:
        return divide(self, other)

    def __rtruediv__(self, other: Operand) -> Term:
        return divide(other, self)

    def __neg__(self) -> Term:
        return negate(self)

    def __abs__(self) -> Term:
        return absolute(self)

    def __and__(self, other: Operand) -> Term:
        return bitwise_and(self, other)

    def __or__(self, other: Operand) -> Term:
        return bitwise_or(self, other)

    def __xor__(self, other: Operand) -> Term:
        return bitwise_xor(self, other)

    def __invert__(self) -> Term:
        return bitwise_not(self)

    def __lt__(self, other: Operand) -> Term:
        return less(self, other)

    def __le__(self, other: Operand) -> Term:
        return less_equal(self, other)

    def __gt__(self, other: Operand) -> Term:
        return less(other, self)

    def __ge__(self, other: Operand) -> Term:
        return less_equal(other, self)

    def __bool__(self) -> bool:
        raise Refusal("it branches on the contents of a tensor")

    def __repr__(self) -> str:
        return f"<{self.op} : {self.dtype}{list(self.shape)}>"


Operand = Term | Size | float


@dataclass(frozen=True)
class Literal(Primitive):
    """A number without axes. A size may be unknown until the call."""

    value: Size | float = field(compare=False)
    dtype: DType
    spelling: str = field(default="", repr=False)  # tells -0.0 from 0.0, and equates NaNs

    def __post_init__(self) -> None:
        object.__setattr__(self, "spelling", repr(self.value))

    def infer(self) -> Signature:
        return self.dtype, ()

    def evaluate(self) -> Tensor:
        return np.asarray(self.value).astype(self.dtype)


def literal(value: Size | float, dtype: DType) -> Term:
    if not isinstance(value, int | float | Polynomial):
        raise Refusal("an argument is neither a tensor nor a real number")
    return Literal(value, dtype)()


@dataclass(frozen=True)
class Elementwise(Primitive):
    """Its operands have one dtype among `dtypes`, and broadcast as in NumPy."""

    name: str
    function: Callable[..., Any] = field(compare=False, repr=False)
    dtypes: frozenset[DType] = field(default=FLOATS, compare=False, repr=False)
    gives_bool: bool = field(default=False, compare=False, repr=False)

    def __call__(self, *operands: Operand) -> Term:
        model = next(x for x in operands if isinstance(x, Term))
        return super().__call__(*map(model.like, operands))

    def infer(self, *operands: Term) -> Signature:
        dtype = common_dtype(self.name, self.dtypes, *operands)
        return BOOL if self.gives_bool else dtype, broadcast_shapes(*(x.shape for x in operands))

    def evaluate(self, *operands: Tensor) -> Tensor:
        return np.asarray(self.function(*operands))


def common_dtype(name: str, allowed: Iterable[DType], *operands: Term) -> DType:
    dtype = operands[0].dtype
    if any(x.dtype != dtype for x in operands):
        raise Refusal(f"the operands of {name} have different dtypes")
    if dtype not in allowed:
        raise Refusal(f"there is no {name} of {dtype}")
    return dtype


add = Elementwise("add", np.add, ORDERED)
subtract = Elementwise("subtract", np.subtract, NUMBERS)
multiply = Elementwise("multiply", np.multiply, ORDERED)
divide = Elementwise("divide", np.divide)
negate = Elementwise("negate", np.negative, NUMBERS)
absolute = Elementwise("absolute", np.abs, NUMBERS)
bitwise_and = Elementwise("bitwise_and", operator.and_, BITS)
bitwise_or = Elementwise("bitwise_or", operator.or_, BITS)
bitwise_xor = Elementwise("bitwise_xor", operator.xor, BITS)
bitwise_not = Elementwise("bitwise_not", operator.invert, BITS)
less = Elementwise("less", np.less, ORDERED, gives_bool=True)
less_equal = Elementwise("less_equal", np.less_equal, ORDERED, gives_bool=True)


def walk(
    roots: Iterable[Term], is_leaf: Callable[[Term], bool] = lambda _: False
) -> Iterator[Term]:
    """Every term that the roots need, once, and after its operands."""
    seen: set[Term] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        term, is_ready = stack.pop()
        if is_ready:
            yield term
        elif term not in seen:
            seen.add(term)
            stack.append((term, True))
            if not is_leaf(term):
                stack += ((x, False) for x in reversed(term.operands) if x not in seen)
