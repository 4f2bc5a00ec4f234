"""The calls of `torch.autograd`. Their work is done by the run's tape, in `engine/autograd`.

Only a method that takes gradients has a tape. In it, `passes/gradients.py` puts the `prim::` forms
here in the place of operators that elsewhere do nothing.
"""

from collections.abc import Callable
from typing import Any

from ..errors import ExecutionError
from ..ir.context import KernelContext
from ..ir.dtypes import Tensor
from ..ir.operators import Effects
from .registry import F, op

Seeds = list[Tensor | None] | None
_FLAGS = "bool? retain_graph=None, bool create_graph=False"


def on_tape(schema: str, *tracked: str) -> Callable[[F], F]:
    effects = Effects(opaque=True, tracks=tracked)
    return op(schema, effects=effects, takes_context=True, layout=None)


def _tape_of(context: KernelContext) -> Any:
    if context.tape is None:
        raise ExecutionError("gradients can be taken only in a graph that an executor runs")
    return context.tape


@on_tape("prim::StartTape() -> ()")
def require_tape(context: KernelContext) -> None:
    """In an executor's plans, autograd's `start_tape` takes its place."""
    _tape_of(context)


@on_tape(
    "aten::grad(Tensor[] outputs, Tensor[] inputs, Tensor?[]? grad_outputs=None, "
    f"{_FLAGS}, bool allow_unused=False) -> Tensor?[]",
    "inputs",
)
def grad(
    context: KernelContext,
    outputs: list[Tensor],
    inputs: list[Tensor],
    seeds: Seeds,
    retain_graph: bool | None,
    create_graph: bool,
    allow_unused: bool,
) -> Any:
    """The graph is always retained, for as long as a tensor leads back to it."""
    return _tape_of(context).grad(outputs, inputs, seeds, create_graph, allow_unused)


@on_tape(
    f"aten::backward.TensorList(Tensor[] tensors, Tensor?[]? grad_tensors=None, {_FLAGS}) -> ()"
)
def backward(
    context: KernelContext, outputs: list[Tensor], seeds: Seeds, retain_graph: Any, create: bool
) -> None:
    _tape_of(context).backward(outputs, seeds, create)


@on_tape(f"aten::backward(Tensor self, Tensor? gradient=None, {_FLAGS}) -> ()")
def backward_of_one(context: KernelContext, output: Tensor, seed: Any, *flags: Any) -> None:
    backward(context, [output], [seed], *flags)


@on_tape("prim::grad(Tensor a) -> Tensor(*)", "a")
def grad_of(context: KernelContext, x: Tensor) -> Any:
    """None stands for torch's undefined tensor."""
    return context.tape and context.tape.grad_of(x)


@on_tape("prim::RequireGrad(Tensor(a) self, bool requires_grad=True) -> Tensor(a)", "self")
def require_grad(context: KernelContext, x: Tensor, wanted: bool) -> Tensor:
    context.tape.set_requires_grad(x, wanted)
    return x


@on_tape("prim::Detach(Tensor(a) self) -> Tensor(a)", "self")
def detach(context: KernelContext, x: Tensor) -> Tensor:
    context.tape.detach(x)
    return x


@on_tape("prim::RetainGrad(Tensor self) -> ()", "self")
def retain_grad(context: KernelContext, x: Tensor) -> None:
    context.tape.retain_grad(x)


on_tape("prim::RequiresGrad(Tensor a) -> bool")(lambda context, x: context.tape.requires_grad(x))
on_tape("prim::IsLeaf(Tensor self) -> bool")(lambda context, x: context.tape.is_leaf(x))

# These do nothing without a tape, so dead-code elimination takes them away.
op("aten::retain_grad(Tensor self) -> ()")(lambda x: None)
op("prim::GradMode() -> bool")(lambda: False)
op("prim::SetGradMode(bool val) -> ()")(lambda enabled: None)
