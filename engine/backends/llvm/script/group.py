"""Runs compiled script code: in slices of time, without the GIL, on a heap of its own."""

import ctypes
import math
from array import array
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from .... import memory
from ....ir import types as script
from ....ir.dtypes import Tensor
from ....ir.refusal import Refusal, require
from ....limits import get_limits
from ...protocol import CompiledGroup, Declined, Script
from ..machine.jit import MachineCode, compile_module
from ..machine.values import I64, POINTER, Type
from . import layout
from .code import Code, Object, Unit
from .dicts import build_table
from .exchange import Copies, Results
from .heap import collect
from .layout import WORD, State, Status
from .translator import Translator

# A few milliseconds. Shorter slices would spend their time waiting for the GIL of a busy process.
_FUEL = 4_000_000
_FIRST_HEAP_BYTES, _LEAST_GARBAGE_BYTES, _HEADROOM = 1 << 20, 1 << 18, 8
_MANY_WORDS, _LEAST_STEPS, _MOST_SKIPS = 2000, 200, 1000
_NO_ROOM = "its values outgrow the limit allocation_bytes or memory_bytes"
_NOT_WORTH_IT = Declined("copying its arguments takes longer than Python takes for the loop")


# Heaps of finished calls, which spare later ones the page faults.
_spares: deque[Tensor] = deque(maxlen=4)
_LARGEST_SPARE = 16 << 20


def compile_script(source: Script) -> CompiledGroup:
    return _Group(Translator(source)).run


class _Native:
    """A function that takes a frame and more words. ctypes releases the GIL for each call."""

    def __init__(self, code: Code) -> None:
        name = code.unit.define(code)
        self._code = MachineCode(compile_module(code.unit))
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(code.parameters))
        self.call = signature(self._code.address_of(name))


def _routine(body: Callable[..., None], *parameters: Type) -> _Native:
    code = Code(Unit(), *parameters)
    body(code, *code.parameters[1:])
    code.close(None)
    return _Native(code)


@cache
def _collector() -> _Native:
    return _routine(collect, POINTER, I64, I64, I64)


@cache
def _table_builder(key: script.Type) -> _Native:
    kind = script.DictType(key, script.INT)
    return _routine(lambda code, mapping: build_table(code, Object(mapping, kind)), POINTER)


def _take_heap(size: int) -> Tensor:
    with suppress(IndexError):
        if len(spare := _spares.pop()) >= size:
            return spare[:size]
    return np.empty(size, np.uint8)[:]


def _give_back(heap: Tensor) -> None:
    if isinstance(whole := heap.base, np.ndarray) and len(whole) <= _LARGEST_SPARE:
        _spares.append(whole)


class _Frame:
    def __init__(self, words: "array[int]", heap_bytes: int) -> None:
        self.words, self.address = words, words.buffer_info()[0]
        words[layout.FRAME_HEADER + layout.ITEMS] = self.address + layout.VARIABLES * WORD
        self._begin_heap(heap_bytes)
        self._plan_collection()

    def collect(self, copies: Copies) -> None:
        old, start, used = self.heap, self._start, self.words[layout.NEXT_FREE] - self._start
        self._begin_heap(used * _HEADROOM)
        require(len(self.heap) > 2 * used, _NO_ROOM)
        roots = array("q", [block.buffer_info()[0] for block in copies.blocks])
        roots.append(self.address + layout.FRAME_HEADER * WORD)
        _collector().call(self.address, *roots.buffer_info(), start, used)
        _give_back(old)
        self._plan_collection(copies.words * WORD)

    def _begin_heap(self, wanted: int) -> None:
        size = min(max(wanted, _FIRST_HEAP_BYTES), get_limits().allocation_bytes)
        if size > _FIRST_HEAP_BYTES and memory.ceiling != math.inf:
            size = min(size, max(int(memory.ceiling) - memory.bytes_in_use(), 0))
        self.heap = _take_heap(size)
        self.words[layout.NEXT_FREE] = self._start = self.heap.ctypes.data
        self.words[layout.HEAP_END] = self._start + size

    def _plan_collection(self, root_bytes: int = 0) -> None:
        """Once there may be as much garbage as a collection has to look at."""
        next_free = self.words[layout.NEXT_FREE]
        garbage = max(next_free - self._start + root_bytes, _LEAST_GARBAGE_BYTES)
        room = self.words[layout.HEAP_END] - next_free
        self.words[layout.COLLECT_AT] = next_free + min(garbage, room // 4)


class _Group:
    def __init__(self, program: Translator) -> None:
        self._native = _Native(program.code)
        self._outcomes = list(map(Declined, program.code.unit.reasons))
        self._inputs, self._outputs = program.inputs + program.blanks, program.outputs
        self._blanks = (None,) * len(program.blanks)
        self._skips = 0  # calls to leave to Python
        self._template = array("q", bytes((layout.VARIABLES + program.variables) * WORD))
        self._template[layout.FRAME_HEADER + layout.LENGTH] = program.variables
        self._template[layout.FRAME_HEADER + layout.REFERENCES] = layout.ODD_ITEMS
        self._constants = Copies(State.CONSTANT)
        for (place, kind), held in program.constants.items():
            self._template[layout.VARIABLES + place] = self._constants.word_for(held, kind)
        self._tables = self._build_tables()

    def _build_tables(self) -> _Frame | None:
        """Of the constant dicts, now, since calls must not change what they share."""
        originals = self._constants.originals.items()
        keys = {at: x.kind.key for at, x in originals if isinstance(x.kind, script.DictType)}
        if not keys:
            return None
        frame = _Frame(self._template[:], self._constants.words * WORD * 4)
        for address, key in keys.items():
            _table_builder(key).call(frame.address, address)
        require(frame.words[layout.STATUS] == Status.FINISHED, _NO_ROOM)
        return frame

    def run(self, *inputs: Any) -> Generator[None, None, Any]:
        if self._skips > 0:
            self._skips -= 1
            return _NOT_WORTH_IT
        heap_bytes, outcome = 0, None
        try:
            while outcome is None:
                copies, frame = self._prepare(inputs, heap_bytes)
                require(len(frame.heap) > heap_bytes // _HEADROOM, _NO_ROOM)
                outcome = yield from self._attempt(copies, frame)
                heap_bytes = len(frame.heap) * _HEADROOM
                _give_back(frame.heap)
        except Refusal as reason:
            return Declined(str(reason))
        except MemoryError:
            return Declined(_NO_ROOM)
        return outcome

    def _prepare(self, inputs: Sequence[Any], heap_bytes: int) -> tuple[Copies, _Frame]:
        copies, words = Copies(), self._template[:]
        try:
            for (place, kind), value in zip(self._inputs, (*inputs, *self._blanks), strict=True):
                words[layout.VARIABLES + place] = copies.word_for(value, kind)
        except (TypeError, ValueError, OverflowError, AttributeError) as error:
            raise Refusal(f"an argument is not of its declared type: {error}") from None
        return copies, _Frame(words, max(heap_bytes, copies.words * WORD * _HEADROOM))

    def _attempt(self, copies: Copies, frame: _Frame) -> Generator[None, None, Any]:
        """None if one iteration filled the heap. The call then starts again with a larger one."""
        words, steps = frame.words, 0
        words[layout.FUEL] = _FUEL
        while True:
            self._native.call(frame.address)
            status, words[layout.STATUS] = words[layout.STATUS], Status.FINISHED
            if status != Status.PAUSED:
                break
            if words[layout.NEXT_FREE] > words[layout.COLLECT_AT]:
                frame.collect(copies)
            yield None
            steps, words[layout.FUEL] = steps + _FUEL - words[layout.FUEL], _FUEL
        if status != Status.FINISHED:
            return (
                None if status == Status.HEAP_IS_FULL else self._outcomes[status - Status.DECLINED]
            )
        if copies.words > _MANY_WORDS:
            steps += _FUEL - words[layout.FUEL]
            self._skips = min(copies.words // max(2 * steps, _LEAST_STEPS), _MOST_SKIPS)
        results = Results(copies, self._constants)
        outputs = [
            results.value_of(words[layout.VARIABLES + at], kind) for at, kind in self._outputs
        ]
        results.write_back()
        return tuple(outputs)
