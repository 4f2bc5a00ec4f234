"""What one run knows of where its tensors came from, and the calls of `torch.autograd` on it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import ExecutionError
from ..ir.context import KernelContext
from ..ir.dtypes import Tensor, is_complex, is_floating
from . import windows
from .formulas import Formula
from .steps import BackwardPass, Cotangent, Step, Variable, steps_behind, summed

# Gives the formula that has this `build`, for these arguments.
Formulas = Callable[[Any, Sequence[Any]], Formula]

_PRUNE_READERS_EVERY = 256


def is_differentiable(held: Any) -> bool:
    if type(held) is not np.ndarray:
        return False
    return held.dtype.kind == "f" or is_floating(held.dtype) or is_complex(held.dtype)


def as_handle(result: Any) -> Any:
    """A view keeps the array that owns its memory alive. Were that the model's own tensor, a
    detached view would keep its history alive too, and a long simulation all its steps."""
    return result.view() if is_differentiable(result) and result.base is None else result


class _Entry(weakref.ref[Tensor]):
    """Goes when its array does, and with it the steps that nothing else leads back to."""

    key: int
    variable: Variable | None = None
    base: Tensor | None = None  # of a view
    writes: int = 0  # to a base. Of a view: how many of its base's `variable` accounts for
    formulas: Formulas  # of the latest write
    readers: list[weakref.ref[Step]] | None = None  # the steps that hold this array's memory


class Tape:
    """Records all work on floating tensors while gradients are enabled, marked or not.

    Weights are constants here, whereas in torch they make all that follows require gradients.
    """

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}
        tape = weakref.ref(self)

        def forget(entry: _Entry) -> None:
            if (alive := tape()) is not None:
                del alive._entries[entry.key]

        self._forget = forget

    def knows(self, x: Tensor) -> bool:
        return id(x) in self._entries

    def variable_of(self, x: Any) -> Variable | None:
        entry = self._entries.get(id(x))
        if entry is None:
            return None
        if entry.base is not None and entry.writes != (base := self._entry(entry.base)).writes:
            arguments = [entry.base.view(), windows.places_in(entry.base, x)]
            step = Step(base.formulas(windows.read, arguments), arguments, [base.variable, None])
            entry.variable, entry.writes = step.output(0), base.writes
        return entry.variable

    def bind(self, x: Tensor, variable: Variable | None, viewed: Tensor | None = None) -> None:
        """`x` is a new result, and perhaps a view of `viewed`."""
        entry = self._entry(x)
        entry.variable = variable
        if viewed is not None and x.itemsize == viewed.itemsize and np.may_share_memory(x, viewed):
            parent = self._entry(viewed)
            entry.base = viewed if parent.base is None else parent.base
            entry.writes = self._entry(entry.base).writes

    def keep_arguments(self, step: Step) -> None:
        """The step's derivative will need their present values."""
        reader = weakref.ref(step)
        for x in step.arguments:
            if type(x) is np.ndarray:
                entry = self._entry(x if x.base is None else _owner_of(x))
                if entry.readers is None:
                    entry.readers = [reader]
                    continue
                entry.readers.append(reader)
                if len(entry.readers) % _PRUNE_READERS_EVERY == 0:
                    entry.readers = [other for other in entry.readers if other()]

    def before_write(self, target: Tensor) -> None:
        """Steps that hold what is about to change get a copy."""
        entry = self._entries.get(id(owner := _owner_of(target)))
        if entry is None or not entry.readers:
            return
        copies: dict[int, tuple[Tensor, Tensor]] = {}
        for step in filter(None, [reader() for reader in entry.readers]):
            for place, x in enumerate(step.arguments):
                if type(x) is np.ndarray and np.may_share_memory(x, target):
                    if id(x) not in copies:
                        copies[id(x)] = x, x.copy("K")
                    step.arguments[place] = copies[id(x)][1]
        if target.nbytes == owner.nbytes:
            entry.readers = None

    def write(self, target: Tensor, variable: Variable, formulas: Formulas) -> None:
        """`target` now holds the values of `variable`. Its views follow when they are next read."""
        entry = base = self._entry(target)
        if entry.base is not None and target.size:
            base = self._entry(entry.base)
            arguments = [entry.base.view(), target.view(), windows.places_in(entry.base, target)]
            inputs = [base.variable, variable, None]
            variable = Step(formulas(windows.overwrite, arguments), arguments, inputs).output(0)
        base.variable, base.formulas = variable, formulas
        base.writes += 1

    def _entry(self, x: Tensor) -> _Entry:
        entry = self._entries.get(id(x))
        if entry is None:
            entry = self._entries[id(x)] = _Entry(x, self._forget)
            entry.key = id(x)
        return entry

    def requires_grad(self, x: Tensor) -> bool:
        variable = self.variable_of(x)
        return variable is not None and variable.requires_grad

    def is_leaf(self, x: Tensor) -> bool:
        variable = self.variable_of(x)
        return variable is None or variable.step is None or not variable.requires_grad

    def set_requires_grad(self, x: Tensor, wanted: bool) -> None:
        if wanted and not is_differentiable(x):
            raise ExecutionError("only Tensors of floating point dtype can require gradients")
        if not wanted and not self.is_leaf(x):
            raise ExecutionError("you can only change requires_grad flags of leaf variables")
        if wanted != self.requires_grad(x):
            self.detach(x)
            self._entry(x).variable = Variable(None, 0, requires_grad=True) if wanted else None

    def detach(self, x: Tensor) -> None:
        entry = self._entry(x)
        entry.variable = entry.base = None

    def retain_grad(self, x: Tensor) -> None:
        if (variable := self.variable_of(x)) is None:
            raise ExecutionError("can't retain_grad on Tensor that has requires_grad=False")
        variable.keeps_grad = True

    def grad_of(self, x: Tensor) -> Tensor | None:
        variable = self.variable_of(x)
        return variable.grad if variable else None

    def grad(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor | None] | None,
        create_graph: bool,
        allow_unused: bool,
    ) -> list[Tensor | None]:
        start, targets = self._seeded(outputs, seeds), []
        for x in inputs:
            if (variable := self.variable_of(x)) is None:
                raise ExecutionError(
                    "one of the differentiated Tensors does not require grad; "
                    "the model must call requires_grad_() on it before it uses it"
                )
            targets.append(variable)
        found = self._backward(start, targets, create_graph)
        if not allow_unused and not all(target in found for target in targets):
            raise ExecutionError(
                "one of the differentiated Tensors appears to not have been used in the graph; "
                "set allow_unused=True if this is the desired behavior"
            )
        return [self._sum([found[x]], create_graph) if x in found else None for x in targets]

    def backward(
        self, outputs: Sequence[Tensor], seeds: Sequence[Tensor | None] | None, create_graph: bool
    ) -> None:
        start = self._seeded(outputs, seeds)
        variables = [variable for variable, _ in start]
        variables += [x for step in steps_behind(variables) for x in step.inputs if x]
        # One that is used only inside the group that made it is no step's input.
        variables += [x for entry in list(self._entries.values()) if (x := entry.variable)]
        targets = {variable for variable in variables if variable.keeps_grad}
        for variable, part in self._backward(start, list(targets), create_graph).items():
            old = variable.grad
            earlier = [] if old is None else [Cotangent(old, self.variable_of(old))]
            variable.grad = self._sum([*earlier, part], create_graph)

    def _seeded(
        self, outputs: Sequence[Tensor], seeds: Sequence[Tensor | None] | None
    ) -> list[tuple[Variable, Cotangent]]:
        if seeds and len(seeds) != len(outputs):
            raise ExecutionError(f"got {len(outputs)} tensors and {len(seeds)} gradients")
        start = []
        for place, output in enumerate(outputs):
            seed = seeds[place] if seeds else None
            if (variable := self.variable_of(output)) is None:
                raise ExecutionError(
                    f"element {place} of tensors does not require grad and does not have a grad_fn"
                )
            if seed is None and output.size != 1:
                raise ExecutionError("grad can be implicitly created only for scalar outputs")
            if seed is not None and seed.shape != output.shape:
                raise ExecutionError(
                    f"mismatch in shape: grad_output[{place}] has a shape of {list(seed.shape)} "
                    f"and output[{place}] has a shape of {list(output.shape)}"
                )
            value = np.ones_like(output) if seed is None else seed.astype(output.dtype)
            start.append((variable, Cotangent(value, self.variable_of(seed))))
        return start

    def _backward(
        self, start: list[tuple[Variable, Cotangent]], targets: list[Variable], create_graph: bool
    ) -> dict[Variable, Cotangent]:
        recorded: list[Step] = []
        backward = BackwardPass(targets, recorded if create_graph else None)
        backward.run(start)
        for step in recorded:
            self.keep_arguments(step)
        return backward.found

    def _sum(self, parts: list[Cotangent], create_graph: bool) -> Tensor:
        """A tensor of the model's own, which it may go on to write."""
        value, variable = summed(parts, [] if create_graph else None)
        if variable is not None:
            self.bind(value, variable)
        return value


def start_tape(context: KernelContext) -> None:
    """Torch must be called outside `no_grad` to run such a method, so gradients start enabled."""
    if context.tape is None:
        context.tape, context.grad_enabled = Tape(), True


def _owner_of(x: Tensor) -> Tensor:
    """The array whose memory `x` lies in."""
    held: Any = x
    while (held := getattr(held, "base", None)) is not None:
        x = held if isinstance(held, np.ndarray) else x
    return x
