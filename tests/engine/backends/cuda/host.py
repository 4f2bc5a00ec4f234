"""An accelerator on torch's CPU device, which holds the backend to the rules of a card."""

from collections import Counter
from contextlib import nullcontext
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
)

from jitserve.engine.backends.cuda.accelerator import Accelerator, Recording
from jitserve.engine.backends.cuda.arrays import array_of, tensor_of

READS_BACK = {"_local_scalar_dense", "nonzero", "equal", "masked_select"}
NO_WORK = {"empty_permuted", "_unsafe_view"}


class KernelLog(TorchDispatchMode):
    """Counts the ATen kernels that run, and refuses those that would break a capture."""

    def __init__(self):
        super().__init__()
        self.kernels = Counter()

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which spares importing it

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if name in READS_BACK:
            raise RuntimeError(f"{name} waits for the device during a capture")
        self.kernels[name] += not (operator.is_view or name in NO_WORK)
        return operator(*args, **kwargs or {})


def _widened(x):
    return x if x.dtype == bool else x.astype(np.float32)


@torch.library.impl("aten::mm.dtype", "CPU")
def _widening_mm(left, right, dtype):
    return left.to(dtype) @ right.to(dtype)


class Host(Accelerator):
    """As on a card, a capture computes nothing, and each replay overwrites the same buffers."""

    def __init__(self):
        super().__init__(torch.device("cpu"), has_fast_bfloat16=True)
        self.counts = Counter()
        self.last_capture = Counter()
        self.weights = WeakValueDictionary()

    def place(self, weight):
        tensor = super().place(weight)
        self.weights[id(tensor)] = tensor
        return tensor

    def selected(self):
        return nullcontext()

    def host_buffer(self, like):
        self._count("transfers")
        return torch.empty_like(like)

    def mark(self):
        self._count("waits")
        return lambda: None

    def launch(self, recipe, tensors):
        """Step by step on NumPy, but logged as the one kernel that it is on a card."""
        if log := _get_current_dispatch_mode():
            log.kernels["formula"] += 1
        arity = len(recipe.operands)
        with _disable_current_modes(), np.errstate(all="ignore"):
            values = list(map(array_of, tensors[:arity]))
            assert tuple(x.dtype for x in values) == recipe.operands
            for op, operands, dtype in recipe.steps:
                result = op.evaluate(*(_widened(values[n]) for n in operands))
                values.append(np.asarray(result).astype(dtype))
            for room, result in zip(tensors[arity:], recipe.results, strict=True):
                room.copy_(tensor_of(values[result]))

    def capture(self, work):
        self._count("captures")
        with KernelLog() as log:
            results = work()
        self.last_capture = +log.kernels
        buffers = [torch.ones_like(x) if isinstance(x, torch.Tensor) else x for x in results]

        def replay():
            self._count("replays")
            for buffer, result in zip(buffers, work(), strict=True):
                if isinstance(buffer, torch.Tensor):
                    buffer.copy_(result)

        return Recording(buffers, replay)

    def _count(self, event):
        assert self._lock.locked(), "the device is used outside `queueing`"
        self.counts[event] += 1
