"""Functions and modules of LLVM text, with structured control flow.

Loops carry their values in phi nodes, so the text needs no optimisation before code generation.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .values import I64, POINTER, VOID, Listing, Type, Value

Index = Value | int
LoopBody = Callable[[Value, list[Value]], list[Value]]


class Function(Listing):
    def __init__(self, returns: Type, *parameters: Type) -> None:
        super().__init__()
        self.returns = returns
        self.parameters = [Value(self, type_, f"%{self.fresh_name()}") for type_ in parameters]
        self._block = self.fresh_name()
        self._entry = [f"{self._block}:"]

    @property
    def text(self) -> str:
        """The definition, from its parameter list on."""
        header = f"({', '.join(map(str, self.parameters))}) nounwind {{"
        return "\n".join([header, *self._entry, *self.lines, "}"])

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit at the top of the function, where a value is visible everywhere."""
        lines, self.lines = self.lines, self._entry
        yield
        self.lines = lines

    def stack_array(self, element: Type, count: int) -> Value:
        with self.at_entry():
            return self.emit(POINTER, f"alloca {element}, i64 {count}, align 64")

    def stack_words(self, items: Sequence[Value]) -> Value:
        array = self.stack_array(I64, len(items))
        for place, item in enumerate(items):
            word(array, place).store(item)
        return array

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._block = label

    def jump(self, label: str) -> None:
        self.lines.append(f"br label %{label}")

    def branch(self, condition: Value, taken: str, otherwise: str) -> None:
        self.lines.append(f"br {condition}, label %{taken}, label %{otherwise}")

    def jump_if(self, condition: Value, label: str) -> None:
        onward = self.fresh_name()
        self.branch(condition, label, onward)
        self.begin(onward)

    def finish(self, result: Value | None = None) -> None:
        self.lines.append(f"ret {result or VOID}")

    def finish_if(self, condition: Value, result: Value | None = None) -> None:
        onward = self.fresh_name()
        self.jump_if(~condition, onward)
        self.finish(result)
        self.begin(onward)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.fresh_name(), self.fresh_name()
        self.branch(condition, inside, after)
        self.begin(inside)
        yield
        self.jump(after)
        self.begin(after)

    @contextmanager
    def forever(self) -> Iterator[None]:
        """A loop that only a jump or a return leaves."""
        top = self.fresh_name()
        self.jump(top)
        self.begin(top)
        yield
        self.jump(top)

    def replace_if(self, condition: Value, usual: Value, rare: Callable[[], Value]) -> Value:
        """`usual`, or what `rare` emits, which only runs if the condition holds."""
        before = self._block
        with self.when(condition):
            replacement, inside = rare(), self._block
        sources = f"[{usual.text}, %{before}], [{replacement.text}, %{inside}]"
        return self.emit(usual.type, f"phi {usual.type} {sources}")

    def fold(
        self, start: Index, stop: Index, step: Index, initial: Sequence[Value], body: LoopBody
    ) -> list[Value]:
        """A counted loop. `body` takes the index and the carried values, and returns the next."""
        before, header, after = self._block, self.fresh_name(), self.fresh_name()
        firsts = [self.integer(start), *initial]
        phis = [Value(self, first.type, f"%{self.fresh_name()}") for first in firsts]
        index, *carried = phis
        self.jump(header)
        self.begin(header)
        phi_line = len(self.lines)
        self.jump_if(index >= stop, after)
        updated = body(index, carried)
        nexts = [index.binary("add nsw", step), *updated]
        self._insert_phis(phi_line, before, phis, firsts, nexts)
        self.jump(header)
        self.begin(after)
        return carried

    def fold_once_or_more(
        self, count: Value, initial: Sequence[Value], body: LoopBody
    ) -> list[Value]:
        """The same from 0 to a positive count. It tests at the end, which is quicker."""
        before, header, after = self._block, self.fresh_name(), self.fresh_name()
        firsts = [self.integer(0), *initial]
        phis = [Value(self, first.type, f"%{self.fresh_name()}") for first in firsts]
        self.jump(header)
        self.begin(header)
        phi_line = len(self.lines)
        nexts = [phis[0] + 1, *body(phis[0], phis[1:])]
        self._insert_phis(phi_line, before, phis, firsts, nexts)
        self.branch(nexts[0].equals(count), after, header)
        self.begin(after)
        return nexts[1:]

    def _insert_phis(self, line: int, before: str, *columns: Sequence[Value]) -> None:
        """The columns are the phis, their values on entry, and their values from this block."""
        self.lines[line:line] = [
            f"{phi.text} = phi {phi.type} [{first.text}, %{before}], [{then.text}, %{self._block}]"
            for phi, first, then in zip(*columns, strict=True)
        ]

    def repeat(self, start: Index, stop: Index, step: Index, body: Callable[[Value], None]) -> None:
        """A counted loop that carries nothing."""

        def iteration(index: Value, _: list[Value]) -> list[Value]:
            body(index)
            return []

        self.fold(start, stop, step, (), iteration)


class Module:
    def __init__(self) -> None:
        self.imports: dict[str, Callable[[], int]] = {}
        self._definitions: list[str] = []
        self._declarations: set[str] = set()
        self._names: dict[str, str] = {}

    @property
    def text(self) -> str:
        return "\n".join([*sorted(self._declarations), *self._definitions])

    def define(self, function: Function) -> str:
        """Add a function and return its name. Equal functions share one definition."""
        text = function.text
        if text not in self._names:
            name = self._names[text] = f"f{len(self._names)}"
            self._definitions.append(f"define {function.returns} @{name}{text}")
            self._declarations |= function.declarations
            self.imports |= function.imports
        return self._names[text]

    def pointer_to(self, function: Function, user: Function) -> Value:
        return Value(user, POINTER, f"@{self.define(function)}")


def word(array: Value, index: Index) -> Value:
    """The address of an item in an array of 64-bit integers and pointers."""
    return array.advance(I64, index)
