"""What a trace has relied on about sizes. The compiled code checks all of it on every call."""

from collections.abc import Sequence

from .errors import MismatchError
from .sizes import Shape, Size, Variable, as_variable, example_of, size_of, variables_of


class Assumptions:
    """Questions about sizes are answered for the example, and the answer becomes a condition."""

    def __init__(self) -> None:
        self._conditions: dict[Size, None] = {}  # an ordered set of sizes that are not negative
        self._equals: dict[Variable, Size] = {}

    @property
    def conditions(self) -> list[Size]:
        return list(self._conditions)

    @property
    def found_equal_variables(self) -> bool:
        return bool(self._equals)

    def is_ordered(self, low: Size, high: Size) -> bool:
        """Whether `low <= high`."""
        holds = example_of(low) <= example_of(high)
        condition = high - low if holds else low - high - 1
        if not isinstance(condition, int):
            self._conditions[condition] = None
        return holds

    def is_equal(self, left: Size, right: Size) -> bool:
        if example_of(left) != example_of(right):
            self.require_ordered(1, (left - right) * (left - right))
            return False
        self.require_ordered(left, right, left)
        self._unify(self.simplest(left), self.simplest(right))
        return True

    def require_ordered(self, *sizes: Size) -> None:
        """No size may be greater than the next."""
        if not all(map(self.is_ordered, sizes, sizes[1:])):
            raise MismatchError("a size or an index is out of range")

    def require_equal(self, left: Size, right: Size) -> None:
        if not self.is_equal(left, right):
            raise MismatchError(f"the sizes {example_of(left)} and {example_of(right)} differ")

    def require_shape(self, shape: Sequence[Size], expected: Sequence[Size]) -> None:
        self.require_equal(len(shape), len(expected))
        for pair in zip(shape, expected, strict=True):
            self.require_equal(*pair)

    def fix(self, size: Size) -> int:
        """Specialise on the example's value."""
        self.require_equal(size, example_of(size))
        return example_of(size)

    def broadcast(self, *shapes: Shape) -> Shape:
        result: list[Size] = [1] * max(map(len, shapes), default=0)
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                result[axis] = self._broadcast_sizes(result[axis], size)
        return tuple(result)

    def simplest(self, size: Size) -> Size:
        """The constant or the other variable that a variable has turned out to equal."""
        while (variable := as_variable(size)) and variable in self._equals:
            size = self._equals[variable]
        return size

    def take_conditions_on(self, index: Variable) -> list[Size]:
        """Remove the conditions that must be checked anew for each value of a loop's index."""
        taken = [size for size in self._conditions if index in variables_of(size)]
        for size in taken:
            del self._conditions[size]
        return taken

    def _broadcast_sizes(self, left: Size, right: Size) -> Size:
        if left == 1 or right == 1:
            return right if left == 1 else left
        low, high = sorted((left, right), key=example_of)
        self.require_equal(low, high if example_of(low) == example_of(high) else 1)
        return high

    def _unify(self, left: Size, right: Size) -> None:
        variables = variables_of(left) | variables_of(right)
        is_simple = all(isinstance(size, int) or as_variable(size) for size in (left, right))
        if left != right and is_simple and not any(v.is_loop_index for v in variables):
            variable = as_variable(right) or as_variable(left)
            assert variable is not None
            self._equals[variable] = left if right == size_of(variable) else right
