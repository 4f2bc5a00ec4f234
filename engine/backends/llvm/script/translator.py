"""Turns nodes into one function, which can return at the top of any loop and resume there.

So what a loop needs from before it goes to the frame's variables. Between loops, values stay in
registers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....ir import Block, Node, constant_of
from ....ir import Value as Name
from ....ir import types as script
from ....ir.extract import with_nested
from ....ir.objects import Device
from ....ir.refusal import Refusal, require
from ...protocol import Script
from ..machine.functions import word
from ..machine.values import F64, Value
from . import layout
from .code import RAISES, Code, Object, Unit, kind_of, read, write
from .layout import Status
from .plumbing import PLUMBING
from .pointwise import compile_pointwise
from .rules import NO_RULE, TENSOR, Known, apply_rule, as_word, converted, family_of, rule_for
from .strided import Strided

_TENSOR_STEPS = 8  # the fuel that an operator on tensors takes, where others take one
_ALSO_BINARY = ("aten::min", "aten::max")
_UNPROFILED = "it reaches tensors that were not profiled"


class Slot(NamedTuple):
    """A variable in the frame."""

    place: int
    kind: script.Type


class _DeadEndError(Refusal):
    """The rest of a block has no code. In a branch, it declines only the calls that take it."""


def check_script(source: Script) -> None:
    """Raises `Refusal` if it cannot be compiled."""
    Translator(source)


class Translator:
    def __init__(self, source: Script) -> None:
        self.code = code = Code(Unit())
        self.variables = 0
        self.constants: dict[Slot, Any] = {}
        self.blanks: list[Slot] = []  # for values that a valid program never reads
        self._seen, self._passed_in = source.seen, set(source.inputs)
        self._at_hand: dict[Name, Any] = {}
        self._slots = {name: self._new_slot(self._kind_of(name)) for name in source.inputs}
        self._order = {node: place for place, node in enumerate(with_nested(source.nodes))}
        self._resume_points: list[str] = []
        self.inputs = list(self._slots.values())

        dispatch, start = code.fresh_name(), code.fresh_name()
        code.jump(dispatch)
        code.begin(start)
        for node in source.nodes:
            self._translate(node)
        self.outputs = [self._keep(self._operand(name)) for name in source.outputs]
        code.finish()
        code.begin(dispatch)
        for number, label in enumerate(self._resume_points, 1):
            code.jump_if(code.state(layout.RESUME_AT).get().equals(number), label)
        code.jump_if(code.flag(True), start)
        code.close(None)

    def _kind_of(self, name: Name) -> script.Type:
        kind = self._seen.get(name) if name.type is script.NUMBER else script.unshaped(name.type)
        return kind or script.NUMBER

    def _new_slot(self, kind: script.Type) -> Slot:
        layout.require_layout(kind)
        self.variables += 2
        return Slot(self.variables - 1 - layout.is_number(kind), kind)

    def _address(self, slot: Slot) -> Value:
        return word(self.code.frame, layout.VARIABLES + slot.place)

    def _load(self, slot: Slot) -> Any:
        return None if slot.kind is script.NONE else read(self._address(slot), slot.kind)

    def _keep(self, operand: Any) -> Slot:
        value = as_word(self.code, operand)
        write(self._address(slot := self._new_slot(kind_of(value))), value)
        return slot

    def _assign(self, slots: Sequence[Slot], operands: Sequence[Any]) -> None:
        for slot, operand in zip(slots, operands, strict=True):
            write(self._address(slot), converted(self.code, operand, slot.kind))

    def _slots_for(self, names: Sequence[Name], operands: Sequence[Any]) -> list[Slot]:
        """A `Scalar` must be of one type throughout, that of its first value."""
        return [
            self._new_slot(kind_of(x) if name.type is script.NUMBER else self._kind_of(name))
            for name, x in zip(names, operands, strict=True)
        ]

    def _operand(self, name: Name) -> Any:
        if name in self._slots and name not in self._at_hand:
            self._at_hand[name] = self._load(self._slots[name])
        if name not in self._at_hand:
            if name.node.kind == "prim::Constant":
                return self._constant(name)
            self._apply(name.node)  # one that is cheaper to repeat than to pass in or to keep
        return self._at_hand[name]

    def _constant(self, name: Name) -> Any:
        held, code = constant_of(name), self.code
        match held:
            case None | Device():
                return held
            case bool():
                return Known(code.flag(held), held)
            case int() | float():
                return Known(
                    code.constant(F64, held) if isinstance(held, float) else code.integer(held),
                    held,
                )
        self._slots[name] = slot = self._new_slot(self._kind_of(name))
        self.constants[slot] = held
        return self._load(slot)

    def _tensor_operand(self, name: Name) -> Any:
        """Options and lists of indices come as Python's values."""
        node = name.node
        if name not in self._passed_in and not isinstance(name.type, script.TensorType):
            if isinstance(held := constant_of(name), list | str):
                require(not script.holds_tensors(name.type), "its indices are constants")
                return held
            if node.kind == "prim::ListConstruct" and _is_literal(node):
                return list(map(self._tensor_operand, node.inputs))
        operand = self._operand(name)
        if isinstance(operand, Object) and isinstance(kind := operand.kind, script.TensorType):
            if kind.dtype is not None and kind.rank is not None:
                return Strided.in_box(operand, kind.dtype, kind.rank)
            held = constant_of(name)
            seen = self._seen.get(name) if held is None else script.TensorType.of(held)
            if not isinstance(seen, script.TensorType):
                raise _DeadEndError(_UNPROFILED)
            if seen.dtype is None or seen.rank is None:
                raise Refusal(f"the dtype or rank of {name} varied while profiling")
            self._at_hand[name] = operand = Strided.checked(operand, seen.dtype, seen.rank)
        return operand

    def _translate(self, node: Node) -> None:
        if node.kind == "prim::Constant" or _is_made_on_demand(node):
            return
        has_loop = any(inner.kind == "prim::Loop" for inner in with_nested([node]))
        if has_loop:
            self._spill(node)
        if node.kind == "prim::Loop":
            self._loop(node)
        elif node.kind == "prim::If":
            self._branch(node)
        else:
            self._apply(node)
        if has_loop:
            self._at_hand.clear()

    def _apply(self, node: Node) -> None:
        code = self.code
        if node.kind == "prim::Uninitialized":
            self.blanks.append(slot := self._new_slot(self._kind_of(node.output())))
            result = self._load(slot)
        elif node.kind in PLUMBING:
            result = PLUMBING[node.kind](code, node, *map(self._operand, node.inputs))
        elif _is_tensor_operator(node):
            operands = list(map(self._tensor_operand, node.inputs))
            is_binary = sum(isinstance(operand, Strided) for operand in operands) > 1
            is_pointwise = (node.kind in _ALSO_BINARY and is_binary) or (
                node.kind == "aten::where" and len(operands) > 1
            )
            if rule_for(node) and not is_pointwise:
                result = apply_rule(code, node, operands)
            else:
                result = compile_pointwise(code, node, operands)
        else:
            require(node.maybe_operator, f"{node.kind} {NO_RULE}")
            result = apply_rule(code, node, list(map(self._operand, node.inputs)))
        results = result if isinstance(result, tuple) else [result][: len(node.outputs)]
        for name, value in zip(node.outputs, results, strict=True):
            self._at_hand[name] = self._as_declared(name, value)

    def _as_declared(self, name: Name, value: Any) -> Any:
        if isinstance(value, Strided):
            return value if all(_only_reads(*use) for use in name.uses) else value.in_memory()
        if isinstance(value, Known | Device) or value is None or name.type is script.NUMBER:
            return value
        return converted(self.code, value, self._kind_of(name))

    def _spill(self, node: Node) -> None:
        """Keep what is at hand and is needed in `node` or after it."""
        here = self._order[node]
        for name, operand in self._at_hand.items():
            is_needed = any(self._last_need(use.user) >= here for use in name.uses)
            if is_needed and name not in self._slots and not _is_made_on_demand(name.node):
                self._slots[name] = self._keep(operand)
        self._at_hand.clear()

    def _last_need(self, user: Node) -> float:
        if _is_made_on_demand(user):
            users = (use.user for output in user.outputs for use in output.uses)
            return max(map(self._last_need, users), default=0)
        return self._order.get(user, float("inf"))

    def _block(self, block: Block) -> list[Any]:
        if any(node.kind == "prim::RaiseException" for node in block.nodes):
            raise _DeadEndError(RAISES)
        for node in block.nodes:
            self._translate(node)
        return list(map(self._operand, block.outputs))

    def _branch(self, node: Node) -> None:
        code, condition = self.code, converted(self.code, self._operand(node.input()), script.BOOL)
        *labels, after = (code.fresh_name() for _ in range(3))
        code.branch(condition, *labels)
        before, slots, kinds, reason = self._at_hand, None, [], ""
        for label, arm in zip(labels, node.blocks, strict=True):
            code.begin(label)
            self._at_hand = dict(before)
            try:
                ends = [as_word(code, end) for end in self._block(arm)]
            except _DeadEndError as error:
                code.require(code.flag(False), reason := str(error))
            else:
                self._assign(slots := slots or self._slots_for(node.outputs, ends), ends)
                kinds.append(list(map(kind_of, ends)))
            code.jump(after)
        code.begin(after)
        self._at_hand = before
        if slots is None:
            raise _DeadEndError(reason)
        for name, slot, first, last in zip(node.outputs, slots, kinds[0], kinds[-1], strict=True):
            is_one_tensor_type = first == last and isinstance(slot.kind, script.TensorType)
            self._slots[name] = slot._replace(kind=first) if is_one_tensor_type else slot

    def _loop(self, node: Node) -> None:
        code, (body,) = self.code, node.blocks
        count, condition, *initial = map(self._operand, node.inputs)
        limit, counter = self._keep(converted(code, count, script.INT)), self._keep(code.integer(0))
        carried = self._slots_for(body.inputs[1:], initial)
        self._assign(carried, initial)
        self._slots.update(zip(body.inputs, [counter, *carried], strict=True))
        self._slots.update(zip(node.outputs, carried, strict=True))
        top, after = code.fresh_name(), code.fresh_name()
        code.branch(converted(code, condition, script.BOOL), top, after)
        code.begin(top)
        self._at_hand.clear()
        self._pause_if_due(top, sum(map(_steps_of, body.nodes)) + 1)
        code.jump_if(self._load(counter) >= self._load(limit), after)
        try:
            goes_on, *ends = self._block(body)
        except _DeadEndError as error:
            code.require(code.flag(False), str(error))
            code.jump(after)
            code.begin(after)
            if str(error) != RAISES:
                raise
            return
        self._assign([counter, *carried], [self._load(counter) + 1, *ends])
        code.branch(converted(code, goes_on, script.BOOL), top, after)
        code.begin(after)

    def _pause_if_due(self, label: str, steps: int) -> None:
        code = self.code
        self._resume_points.append(label)
        is_crowded = code.state(layout.NEXT_FREE).get() > code.state(layout.COLLECT_AT).get()
        with code.when(is_crowded | (code.state(layout.FUEL).get() < 0)):
            code.state(layout.RESUME_AT).set(len(self._resume_points))
            code.stop_if(code.flag(True), Status.PAUSED)
        code.spend(steps)


def _is_tensor_operator(node: Node) -> bool:
    return node.kind not in PLUMBING and bool(node.maybe_operator) and family_of(node) == TENSOR


def _only_reads(user: Node, offset: int) -> bool:
    if user.kind == "prim::ListConstruct":
        return _is_literal(user)
    return _is_tensor_operator(user) and offset not in user.operator.aliased_inputs


def _is_literal(node: Node) -> bool:
    """Whether a list only spells an argument of operators on tensors."""
    users = (use.user for use in node.output().uses)
    return all(_is_tensor_operator(user) and user.kind != "aten::tensor" for user in users)


def _is_made_on_demand(node: Node) -> bool:
    if node.kind == "prim::ListConstruct":
        return _is_literal(node)
    return node.kind in ("prim::dtype", "prim::device", "prim::Uninitialized")


def _steps_of(node: Node) -> int:
    if node.kind == "prim::If":
        return 1 + max(sum(map(_steps_of, arm.nodes)) for arm in node.blocks)
    return _TENSOR_STEPS if _is_tensor_operator(node) else 1
