"""The Python for each kind of node that has no operator."""

from collections.abc import Callable
from functools import partial
from time import monotonic

import numpy as np

from ..backends.resident import ResidentTensor, to_host
from ..errors import DeviceError, ExecutionError, IRError
from ..fusion.group_node import FusionGroup
from ..fusion.guards import GuardCounter, is_guarded, same_value
from ..fusion.residency import TAKES_RESIDENT, TO_HOST
from ..ir import Function, Node, Value, constant_of
from ..ir.objects import ScriptObject
from ..ir.profile_node import CallbackNode
from ..ir.types import ANY, BOOL, INT, STR, ClassType, FutureType, TensorType, Type
from ..passes.effects import PEEK
from . import primitives
from .emitter import Emitter, Linker, Rule
from .run import Callee

RULES: dict[str, Rule] = {}


def emits(*kinds: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _expression(kind: str, build: Callable[[Emitter, Node], str]) -> None:
    RULES[kind] = lambda out, node: out.assign([node.output()], build(out, node))


_expression("prim::TupleConstruct", lambda out, node: out.tuple(node.inputs))
_expression("prim::ListConstruct", lambda out, node: f"[{out.names(node.inputs)}]")
_expression("prim::Uninitialized", lambda out, node: "None")
_expression("prim::unchecked_cast", lambda out, node: out.name(node.input()))
_expression(PEEK, lambda out, node: out.call(primitives.peek, *map(out.name, node.inputs)))
_expression(TO_HOST, lambda out, node: out.call(to_host, out.name(node.input())))


@emits("prim::Constant")
def constant(out: Emitter, node: Node) -> None:
    out.bind_constant(node.output(), constant_of(node.output()))


@emits("prim::DictConstruct")
def dict_construct(out: Emitter, node: Node) -> None:
    names = [out.name(value) for value in node.inputs]
    if len(names) % 2:
        raise IRError("prim::DictConstruct takes keys and values in pairs")
    pairs = ", ".join(map("{}: {}".format, names[::2], names[1::2]))
    out.assign([node.output()], f"{{{pairs}}}")


@emits("prim::TupleUnpack")
def tuple_unpack(out: Emitter, node: Node) -> None:
    out.unpack(node.outputs, out.name(node.input()))


@emits("prim::ListUnpack")
def list_unpack(out: Emitter, node: Node) -> None:
    count = str(len(node.outputs))
    out.unpack(node.outputs, out.call(primitives.unpacked, out.name(node.input()), count))


@emits("prim::TupleIndex")
def tuple_index(out: Emitter, node: Node) -> None:
    out.assign([node.output()], f"{out.name(node.input(0))}[{out.name(node.input(1))}]")


@emits("prim::TupleSlice")
def tuple_slice(out: Emitter, node: Node) -> None:
    bounds = out.entry(slice(node.i("beg"), node.i("end")))
    out.assign([node.output()], f"{out.name(node.input())}[{bounds}]")


@emits("prim::ConstantChunk")
def constant_chunk(out: Emitter, node: Node) -> None:
    arguments = out.name(node.input()), out.entry(node.i("chunks")), out.entry(node.i("dim"))
    out.unpack(node.outputs, out.call(primitives.chunks, *arguments))


@emits("prim::isinstance")
def is_instance(out: Emitter, node: Node) -> None:
    arguments = out.name(node.input()), out.entry(node.tys("types"))
    out.assign([node.output()], out.call(primitives.is_any_of, *arguments))


@emits("prim::CreateObject")
def create_object(out: Emitter, node: Node) -> None:
    out.assign(node.outputs, out.call(ScriptObject, out.entry(node.output().type)))


@emits("prim::GetAttr")
def get_attribute(out: Emitter, node: Node) -> None:
    out.assign([node.output()], f"{out.name(node.input())}.attributes[{out.entry(node.s('name'))}]")


@emits("prim::SetAttr")
def set_attribute(out: Emitter, node: Node) -> None:
    owner, value = out.name(node.input(0)), out.name(node.input(1))
    out.line(f"{owner}.attributes[{out.entry(node.s('name'))}] = {value}")


@emits("prim::ModuleContainerIndex")
def module_container_index(out: Emitter, node: Node) -> None:
    out.assign([node.output()], out.call(primitives.submodule, *map(out.name, node.inputs)))


@emits("prim::MissingOperator")
def missing_operator(out: Emitter, node: Node) -> None:
    out.assign(node.outputs, out.call(primitives.missing_operator, out.entry(node.s("name"))))


@emits("prim::If")
def branch(out: Emitter, node: Node) -> None:
    if is_guarded(node):
        _guarded_branch(out, node)
        return
    targets = [out.name(value) for value in node.outputs]
    with out.suite(f"if {out.name(node.input())}"):
        out.block(node.blocks[0], targets)
    with out.suite("else"):
        out.block(node.blocks[1], targets)


@emits("prim::Loop")
def loop(out: Emitter, node: Node) -> None:
    (body,), (count, condition, *initial) = node.blocks, node.inputs
    index, *carried = body.inputs
    going_on = f"more_{out.name(index)}"
    state = [going_on, *map(out.name, carried)]
    out.line(f"{', '.join(state)} = {', '.join(map(out.name, [condition, *initial]))}")
    indices = f"{out.call(range, out.name(count))} if {going_on} else ()"
    with out.suite(f"for {out.name(index)} in {indices}"):
        out.block(body, state)
        if constant_of(body.outputs[0]) is not True:
            out.line(f"if not {going_on}: break")
        out.line(f"if {out.call(monotonic)} > context.run.next_check: yield")
    out.suspends = True
    if carried:
        out.unpack(node.outputs, out.names(carried))
        out.free(carried)


def _method_callee(linker: Linker, name: str, owner: ScriptObject) -> Callee:
    if name not in owner.type.methods:
        raise ExecutionError(f"{owner.type} has no method {name!r}")
    return linker.callee(owner.type.methods[name])


def _call_method(out: Emitter, name: str, owner: Value, arguments: str) -> str:
    """The callee is found at run time, since `owner` may be known only by an interface."""
    callee = out.call(partial(_method_callee, out.linker, name), out.name(owner))
    return out.suspending(f"context.steps_of({callee}, {arguments})")


@emits("prim::CallMethod")
def call_method(out: Emitter, node: Node) -> None:
    name, owner = node.s("name"), node.input(0)
    if isinstance(owner.type, ClassType) and name not in owner.type.methods:
        raise IRError(f"the method {name} of {owner.type} is not defined here; inline it first")
    out.assign([node.output()], _call_method(out, name, owner, out.tuple(node.inputs)))


@emits("prim::CallFunction")
def call_function(out: Emitter, node: Node) -> None:
    function = constant_of(node.input(0))
    if not isinstance(function, Function):
        raise IRError(
            "prim::CallFunction calls a function that is not defined here; inline it first"
        )
    if not node.source_range:
        out.origin = None  # the executor made this call, so it is no frame of the model's
    out.assign(node.outputs, out.invocation(out.linker.callee(function), node.inputs[1:]))


@emits("prim::Enter")
def enter(out: Emitter, node: Node) -> None:
    manager = node.input()
    out.assign(node.outputs, _call_method(out, "__enter__", manager, out.tuple([manager])))
    callee = out.call(partial(_method_callee, out.linker, "__exit__"), out.name(manager))
    out.line(f"entered.append(({callee}, ({out.name(manager)}, None, None, None)))")


@emits("prim::Exit")
def exit_(out: Emitter, node: Node) -> None:
    out.assign(node.outputs, out.suspending("context.steps_of(*entered.pop())"))


@emits("prim::fork")
def fork(out: Emitter, node: Node) -> None:
    callee = out.linker.callee(Function.of_graph("<fork>", node.g("Subgraph")))
    type_ = node.output().type
    result_type = type_.element if isinstance(type_, FutureType) else ANY
    arguments = out.entry(callee), out.tuple(node.inputs), out.entry(result_type)
    out.assign(node.outputs, f"context.fork({', '.join(arguments)})")
    out.line(f"if {out.call(monotonic)} > context.run.next_check: yield")
    out.suspends = True


@emits("aten::wait")
def wait(out: Emitter, node: Node) -> None:
    future = out.name(node.input())
    out.line(f"if not {future}.completed: yield {future}")
    out.assign([node.output()], out.call(primitives.awaited_value, future))
    out.suspends = True


@emits("prim::profile", "prim::profile_ivalue")
def profile(out: Emitter, node: Node) -> None:
    if not isinstance(node, CallbackNode) or node.callback is None:
        raise IRError(f"this {node.kind} node has no callback")
    stack = f"[{out.names(node.inputs)} frame]"
    arguments = out.entry(node.callback), stack, str(len(node.outputs))
    out.unpack(node.outputs, out.call(primitives.observed, *arguments))


def _guarded_branch(out: Emitter, node: Node) -> None:
    """The specialised arm is pure, so after a failure in it the fallback can start over.

    A failure of the device ends the run instead: hiding it would move a GPU's load to the CPU.
    """
    targets = [out.name(value) for value in node.outputs]
    passed = out.name(node.input())
    group = next((inner for inner in node.blocks[0].nodes if isinstance(inner, FusionGroup)), None)
    out.guards.append(counter := group.counter if group else GuardCounter.of(node))
    has_effects = group is not None and group.has_effects
    with out.suite(f"if {passed}"):
        if has_effects:
            out.line("is_declined = False")
        with out.suite("try"):
            out.block(node.blocks[0], targets)
            if group is None:  # which counts for itself, since it may yet decline
                out.line(f"{out.entry(counter)}.hits += 1")
        with out.suite(f"except {out.entry(DeviceError)}"):
            out.line("raise")
        with out.suite(f"except {out.entry(Exception)}"):
            if has_effects:  # NumPy may have done some of them, so nothing can start over
                out.line("if is_declined: raise")
            out.line(f"{passed} = False")
    with out.suite(f"if not {passed}"):
        out.line(f"{out.entry(counter)}.misses += 1")
        out.block(node.blocks[1], targets)


def _has_type(out: Emitter, takes_resident: bool, value: Value, type_: Type) -> str:
    """Strides are left to the group, which can check them faster."""
    if not isinstance(type_, TensorType):
        raise IRError(f"a guard checks tensors, not {type_}")
    name = out.name(value)
    if takes_resident:
        tests = [f"{name}.__class__ in {out.entry((np.ndarray, ResidentTensor))}"]
    else:
        tests = [f"{name}.__class__ is {out.entry(np.ndarray)}"]
    if type_.dtype is not None:
        tests.append(f"{name}.dtype == {out.entry(type_.dtype)}")
    if type_.shape is not None:
        tests.append(f"{name}.shape == {out.entry(type_.shape)}")
    elif type_.sizes is not None:
        tests.append(f"{name}.ndim == {len(type_.sizes)}")
        known = ((axis, size) for axis, size in enumerate(type_.sizes) if size is not None)
        tests += [f"{name}.shape[{axis}] == {out.entry(size)}" for axis, size in known]
    return " and ".join(tests)


@emits("prim::TypeCheck", "prim::DynamicGuard")
def type_guard(out: Emitter, node: Node) -> None:
    types = node.attribute("types")
    if len(types) != len(node.inputs) or not node.outputs:
        raise IRError(f"{node.kind} needs one type for each input, and an output")
    tests = map(partial(_has_type, out, node.has_attribute(TAKES_RESIDENT)), node.inputs, types)
    out.assign(node.outputs[-1:], " and ".join(tests) or "True")
    for refined, value in zip(node.outputs[:-1], node.inputs, strict=False):
        out.assign([refined], out.name(value))


@emits("prim::ValueGuard")
def value_guard(out: Emitter, node: Node) -> None:
    passed, value = out.name(node.input(0)), node.input(1)
    name, expected = out.name(value), out.entry(node.attribute("value"))
    is_exact = value.type in (INT, BOOL, STR)
    test = f"{name} == {expected}" if is_exact else out.call(same_value, name, expected)
    out.assign([node.output()], f"{passed} and {test}")


@emits(FusionGroup.KIND)
def fusion_group(out: Emitter, node: Node) -> None:
    """NumPy answers for a group that declines its inputs, or that came from IR text."""
    unfused = out.linker.piece(node.g("Subgraph"), out.function_name)
    out.origin = None
    if not isinstance(node, FusionGroup):
        out.assign(node.outputs, out.invocation(unfused, node.inputs))
        return
    taken, counter = list(map(out.name, node.taken)), out.entry(node.counter)
    results = out.call(out.linker.instrument(node, node.compiled), *taken)
    out.line(f"results = {out.suspending(results) if node.i('pauses') else results}")
    with out.suite(f"if results.__class__ is {out.entry(tuple)}"):
        if node.taped:
            out.line(f"results = {out.call(node.taped.handles, 'results')}")
        given = [*taken, *map(out.name, node.given)]
        outputs = out.call(node.assembly, "results", *given) if node.assembly else "results"
        if node.taped:
            recorder = node.taped.recorder(out.taping and out.taping.compiler)
            outputs = out.call(recorder, "context", outputs, *taken)
        out.unpack(node.outputs, outputs)
        out.line(f"{counter}.hits += 1")
    with out.suite("else"):
        out.line(f"{counter}.note(results)")
        out.line("is_declined = True")
        if node.has_attribute(TAKES_RESIDENT):
            for value in node.inputs:
                out.assign([value], out.call(to_host, out.name(value)))
        out.assign(node.outputs, out.invocation(unfused, node.inputs))
    out.line("del results")
