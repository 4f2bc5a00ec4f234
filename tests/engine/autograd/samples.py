"""PyTorch's own operator samples, each as an archive that takes first and second derivatives."""

import io
import random

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tests.oracle import archive_of


class Loss(torch.nn.Module):
    """A number that depends on each element of the operator's results in a way of its own."""

    def __init__(self, op, sample):
        super().__init__()
        self.op = op.op
        self.leaves, self.layout = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        self.places = [i for i, x in enumerate(self.leaves) if getattr(x, "requires_grad", False)]

    def tensors(self):
        return [self.leaves[place].detach().clone() for place in self.places]

    def forward(self, tensors):
        given = dict(zip(self.places, tensors, strict=True))
        leaves = [given.get(place, leaf) for place, leaf in enumerate(self.leaves)]
        args, kwargs = tree_unflatten(leaves, self.layout)
        results = [x for x in tree_leaves(self.op(*args, **kwargs)) if x.is_floating_point()]
        weights = [(torch.arange(int(x.numel())) % 7 - 3).view(x.shape) / 4 for x in results]
        return sum((x * (w + 0.1 * x)).sum() for x, w in zip(results, weights, strict=True))


class Derivatives(torch.nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def forward(self, tensors: list[Tensor], twice: bool):
        for x in tensors:
            x.requires_grad_()
        # With these, no gradient is missing, and none is nothing but rounding error.
        squares = torch.stack([(x * x).sum() for x in tensors]).sum()
        slopes = torch.autograd.grad([self.loss(tensors) + squares], tensors, None, None, twice)
        if twice:
            sums: list[Tensor] = []
            for slope in slopes:
                assert slope is not None
                sums.append((slope * (1 + slope / 8)).sum())
            slopes = torch.autograd.grad([torch.stack(sums).sum()], tensors)
        return slopes


def samples_of(op, dtype, count):
    """Each archive with its calls, and torch's answers. What torch cannot do is left out."""
    torch.manual_seed(0)
    samples = list(op.sample_inputs_func(op, "cpu", dtype, True))  # `sample_inputs` walks the stack
    samples = [x for x in samples if not x.kwargs.get("dropout_p")]
    random.Random(0).shuffle(samples)
    for sample in samples[:count]:
        calls = []
        try:
            loss = Loss(op, sample)
            traced = torch.jit.trace(loss, (loss.tensors(),), check_trace=False)
            archive = archive_of(torch.jit.script(Derivatives(traced)))
            theirs = torch.jit.load(io.BytesIO(archive))
            for twice in (False, True):
                with torch.enable_grad(), torch.jit.optimized_execution(False):
                    calls.append(((loss.tensors(), twice), theirs(loss.tensors(), twice)))
        except Exception:
            pass
        if calls:
            yield archive, calls
