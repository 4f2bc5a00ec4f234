"""Regions that use lists, dicts and objects.

A list or dict that the region makes is a Python one of terms. From one around it, the plan fetches
each item ahead of the guard, and stores the new ones once the group has answered.
"""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..ir import Node, Value
from ..ir.objects import ScriptObject
from ..ir.refusal import Refusal, require
from ..ir.sizes import Polynomial, fixed
from ..ir.types import BOOL, INT, TENSOR, ClassType, DictType, ListType, Type, holds_tensors
from ..passes.editing import insert_before
from ..passes.effects import PEEK
from ..passes.value_flow import holds_container
from ..prims.lower import Number
from .profiles import Profile
from .regions import Effect, Given, Survey
from .writes import WritingRegion

_LIST_WRITERS = {"aten::append", "aten::extend", "aten::add_", "aten::insert", "aten::pop"}
_LIST_WRITERS |= {"aten::_set_item", "aten::reverse", "aten::clear"}
_DICT_OPERATORS = {"aten::_set_item", "aten::__getitem__", "aten::__contains__", "aten::get"}
_DICT_OPERATORS |= {"aten::len", "aten::keys", "aten::values", "aten::items"}
_ONLY_PASS_ON = {"prim::ListConstruct", "prim::TupleConstruct", "prim::unchecked_cast"}
_ONLY_PASS_ON |= {"aten::__is__", "aten::__isnot__", "prim::Loop"}
_PENDING = "its container may have just been changed"


class ContainerRegion(WritingRegion):
    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._stores: list[tuple[Value, Any, Any]] = []  # container, key and item
        self._answers: dict[tuple[str, Value, Any], Value] = {}
        self._profiles: dict[Value, Profile] = {}  # of those answers

    def admits_effect(self, node: Node) -> bool:
        return super().admits_effect(node) or _is_store(node) or _writes_list(node)

    def admits_written(self, container: Value) -> bool:
        return True

    def can_pass(self, node: Node) -> bool:
        is_own = node.kind == "prim::ListConstruct" and node.output().type == ListType(TENSOR)
        is_own = (is_own and not self.survey.is_rebuilt(node.output())) or _makes_dict(node)
        return not is_own and super().can_pass(node)

    def profile_of(self, value: Value, user: Node | None = None) -> Profile | None:
        return self._profiles.get(value) or super().profile_of(value, user)

    def operands(self, node: Node) -> list[Any]:
        """What is only handed on needs no guard."""
        if not _is_store(node) or not isinstance(owner := self.operand(node.input(0), node), Given):
            return super().operands(node)
        *keys, item = node.inputs[1:]
        is_outer = item not in self.values and not self.survey.is_rebuilt(item)
        held = Given(item) if is_outer else self.operand(item, node)
        return [owner, *(self.operand(key, node) for key in keys), held]

    def capture(self, value: Value, user: Node) -> Any:
        type_, survey = value.type, self.survey
        is_list = isinstance(type_, ListType) and not survey.is_rebuilt(value)
        is_opaque = is_list and (type_ == ListType(TENSOR) or survey.aliases.is_edited(value))
        is_packed = isinstance(type_, ClassType) and survey.is_rebuilt(value)  # constant weights
        if is_opaque or (isinstance(type_, ClassType | DictType) and not is_packed):
            return self.values.setdefault(value, Given(value))
        return super().capture(value, user)

    def results_of(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if inputs and isinstance(owner := inputs[0], Given):
            key = node.s("name") if node.kind.endswith("Attr") else [*inputs, None][1]
            if _is_store(node):
                return self._store(node, owner, key, inputs[-1])
            if node.kind == "prim::GetAttr" or _reads_dict(node):
                return [self._load(node, owner.value, _constant(key))]
        if _makes_dict(node):
            return [dict(zip(map(_constant, inputs[::2]), inputs[1::2], strict=True))]
        if inputs and type(inputs[0]) is dict and node.kind in _DICT_OPERATORS:
            return self._use_dict(node, *inputs)
        if _writes_list(node) and isinstance(inputs[0], list):
            return self._edit(node, inputs)
        is_unknown = node.maybe_operator and any(type(x) is dict for x in inputs)
        require(not is_unknown or node.kind in _ONLY_PASS_ON, "it has no lowering for dicts")
        require(not _is_store(node) and not _writes_list(node), "it writes in place")
        if node.kind not in _ONLY_PASS_ON:
            inputs = [self._items(x.value, node) if isinstance(x, Given) else x for x in inputs]
        return super().results_of(node, inputs)

    def _use_dict(self, node: Node, entries: dict[Any, Any], *arguments: Any) -> Sequence[Any]:
        arguments = (*map(_constant, arguments[:1]), *arguments[1:])
        if node.kind == "aten::_set_item":
            require(not self.is_in_loop, "it changes a dict in a loop")
            self.on_undo(partial(entries.update, dict(entries)))
            self.on_undo(entries.clear)
        require(node.kind != "aten::__getitem__" or arguments[0] in entries, "its key is missing")
        return [node.kernel(entries, *arguments)][: len(node.outputs)]

    def _edit(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        require(not self.is_in_loop, "it changes a list in a loop")
        items, *arguments = inputs
        if node.kind in ("aten::_set_item", "aten::insert", "aten::pop"):
            arguments[0] = _constant(arguments[0])
        elif node.kind != "aten::append":
            arguments = [
                self._items(x.value, node) if isinstance(x, Given) else x for x in arguments
            ]
        self.on_undo(partial(operator.setitem, items, slice(None), list(items)))
        try:
            return [node.kernel(items, *arguments)][: len(node.outputs)]
        except Exception as error:
            raise Refusal(f"it fails: {error}") from None

    def _store(self, node: Node, owner: Given, key: Any, item: Any) -> Sequence[Any]:
        require(self.calls and not self.is_in_loop, "it writes in place")
        if node.kind == "aten::append":
            key, effect = None, Effect(node.kernel, (owner, item))
        else:
            key = _constant(key)
            store = _set_attribute if node.kind == "prim::SetAttr" else operator.setitem
            effect = Effect(store, (owner, key, item))
        self.add_effect(effect, owner.value)
        self._stores.append((owner.value, key, item))
        self.on_undo(self._stores.pop)
        return [owner][: len(node.outputs)]

    def _load(self, node: Node, container: Value, key: Any) -> Any:
        for changed, place, item in reversed(self._stores):
            if place == key and self._may_be_one(container, changed):
                require(changed is container, _PENDING)
                if node.kind == "aten::__contains__":
                    return True
                return self.operand(item.value, node) if isinstance(item, Given) else item
        output, profile = node.output(), self.survey.by_value.get(node.output())
        if node.kind == "aten::__contains__":
            return self.operand(self._ask(node.kind, container, key, BOOL, profile), node)
        is_guarded = not holds_container(output.type)
        require(is_guarded or node.kind == "prim::GetAttr", "its item may be missing")
        answer = self._ask(PEEK, container, key, output.type, profile)
        self.survey.aliases.inherit(answer, output)
        return self.operand(answer, node)

    def _items(self, container: Value, user: Node) -> list[Any]:
        """A list as it is now. Its length becomes a condition."""
        require(isinstance(container.type, ListType), "it has no lowering")
        require(not any(self._may_be_one(container, c) for c, _, _ in self._stores), _PENDING)
        writers = (node for node, _ in container.uses if container in node.written_inputs)
        require(all(node.is_before(user) for node in writers), "its list changes later")
        profile = self.profile_of(container, user)
        if profile and profile.items is None and isinstance(profile.value, list):
            return list(self.inputs.add(container, profile, wants_constant=True))
        if profile is None or profile.items is None:
            raise Refusal(f"{container} varied while profiling")
        length = self._ask("aten::len", container, None, INT, None)
        self.inputs.assume_length(container, length, len(profile.items))
        places = [self._ask(PEEK, container, n, TENSOR, p) for n, p in enumerate(profile.items)]
        for item in places:
            self.survey.aliases.inherit(item, container)
        return [self.operand(item, user) for item in places]

    def _may_be_one(self, container: Value, other: Value) -> bool:
        is_alike = type(container.type) is type(other.type)
        return container is other or (is_alike and self.may_alias(container, other))

    def _ask(
        self, kind: str, container: Value, key: Any, type_: Type, seen: Profile | None
    ) -> Value:
        """A new node ahead of the guard. None of these can fail."""
        if (kind, container, key) not in self._answers:
            with self.node.owning_graph.inserting_at(self.node):
                keys = [] if key is None else [self.node.owning_graph.insert_constant(key)]
            node = insert_before(self.node, kind, [container, *keys], [type_])
            self._answers[kind, container, key] = node.output()
            self.on_undo(node.destroy)
            self.on_undo(self._answers.popitem)
            self.inputs.note_item(node.output(), container, key)
            if seen is not None:
                self._profiles[node.output()] = seen
        return self._answers[kind, container, key]


def _constant(key: Any) -> Any:
    require(not isinstance(key, Number), "its index depends on data")
    require(isinstance(key, str | int | Polynomial), "its key is neither a string nor an int")
    return fixed(key) if isinstance(key, Polynomial) else key


def _set_attribute(owner: ScriptObject, name: str, item: Any) -> None:
    owner.attributes[name] = item


def _is_store(node: Node) -> bool:
    """These cannot fail."""
    if node.kind == "aten::_set_item":
        return isinstance(node.input(0).type, DictType)
    return node.kind in ("prim::SetAttr", "aten::append")


def _makes_dict(node: Node) -> bool:
    return node.kind == "prim::DictConstruct" and holds_tensors(node.output().type)


def _reads_dict(node: Node) -> bool:
    is_read = node.kind in ("aten::__getitem__", "aten::__contains__")
    return is_read and isinstance(node.input(0).type, DictType)


def _writes_list(node: Node) -> bool:
    return node.kind in _LIST_WRITERS and isinstance(node.input(0).type, ListType)
