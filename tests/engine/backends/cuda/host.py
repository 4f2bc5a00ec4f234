"""An accelerator on torch's CPU device, which holds the backend to the rules of a card."""

from collections import Counter
from contextlib import nullcontext
from weakref import WeakValueDictionary

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from jitserve.engine.backends.cuda.accelerator import Accelerator, Recording

READS_BACK = {"_local_scalar_dense", "nonzero", "equal", "masked_select"}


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
        self.kernels[name] += not operator.is_view
        return operator(*args, **kwargs or {})


class Host(Accelerator):
    """As on a card, a capture computes nothing, and each replay overwrites the same buffers."""

    def __init__(self):
        super().__init__(torch.device("cpu"))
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
