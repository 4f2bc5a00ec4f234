"""A model can tell how a result lies in memory, so every kernel's strides are held to torch's."""

import random
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import islice
from multiprocessing import get_context

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from jitserve.engine.errors import JitError
from tests.oracle import to_numpy

from .samples import Guess, NoGuess
from .test_effects import arrays_in, run, tensor_operators

GUESSES = 100
CALLS_WANTED = 10
# For some arguments of these, torch's layout is an accident of the path that it takes.
ACCIDENTAL = {
    *("_weight_norm", "as_strided_scatter", "chain_matmul", "conv_transpose3d", "copy"),
    *("fft_ihfft2", "fft_ihfftn", "linalg_matrix_power", "linalg_solve", "linalg_solve_ex"),
    *("linalg_tensorinv", "matrix_power", "nanquantile", "quantile", "svd"),
    *("_chunk_cat", "angle", "dequantize", "diff", "gradient", "hinge_embedding_loss"),
    *("_fft_r2c", "binomial", "diagonal_scatter", "select_scatter", "slice_scatter"),
}


class ShuffledGuess(Guess):
    """Tensors that are contiguous, channels-last or permuted, and some of them with gaps."""

    def __init__(self, rng):
        super().__init__(rng, sizes=(2, 3))
        self.rank = max(self.rank, 2)

    def tensor(self, name):
        tensor = np.array(super().tensor(name), order="C")
        rank = tensor.ndim
        if rank and self.rng.random() < 0.15:
            tensor = tensor.repeat(2, -1)[..., ::2]
        channels_last = [0, rank - 1, *range(1, rank - 1)] if rank > 2 else range(rank)
        orders = [range(rank), channels_last, channels_last, self.rng.sample(range(rank), rank)]
        return tensor.transpose(self.rng.choice(orders))


def torch_overload(schema):
    if schema.overload_name.startswith("prim_"):  # torch crashes on some guesses for these
        return None
    packet = getattr(torch.ops.aten, schema.name.removeprefix("aten::"), None)
    return getattr(packet, schema.overload_name or "default", None)


def call_torch(overload, schema, arguments):
    tensors = tree_map_only(np.ndarray, torch.from_numpy, arguments)
    pairs = list(zip(schema.arguments, tensors, strict=True))
    named = {formal.name: value for formal, value in pairs if formal.kwarg_only}
    return overload(*[value for formal, value in pairs if not formal.kwarg_only], **named)


def steps(array):
    """No element depends on the stride of an axis of length 1."""
    axes = zip(array.shape, array.strides, strict=True)
    return [stride // array.itemsize for size, stride in axes if size > 1 and array.size]


def compared_layouts(operator):
    schema, rng = operator.schema, random.Random(str(operator.schema))
    overload = torch_overload(schema)
    for _ in range(GUESSES if overload else 0):
        with suppress(JitError, NoGuess, RuntimeError, IndexError, ValueError, TypeError):
            arguments = ShuffledGuess(rng).arguments(schema)
            ours = arrays_in(run(operator, arguments))
            theirs = arrays_in(to_numpy(call_torch(overload, schema, arguments)))
            pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a.shape == b.shape]
            given = [steps(x) for x in arrays_in(arguments)]
            yield given, [steps(a) for a, _ in pairs], [steps(b) for _, b in pairs]


def compare_all():
    """The first differing call of each operator, and the share of operators that were reached."""
    warnings.simplefilter("ignore")  # many of the guessed calls are nonsense
    pure = [o for o in tensor_operators() if o.schema.name[:6] == "aten::" and not o.written_inputs]
    calls = {o.schema: list(islice(compared_layouts(o), CALLS_WANTED)) for o in pure}
    faults = {
        f"{schema.name}.{schema.overload_name}": (given, ours, theirs)
        for schema, compared in calls.items()
        for given, ours, theirs in compared
        if ours != theirs and schema.name.removeprefix("aten::") not in ACCIDENTAL
    }
    return faults, sum(map(bool, calls.values())) / len(calls)


def test_results_have_torchs_strides():
    """In a process of its own, because torch does not check all that it is given."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        faults, reached = process.submit(compare_all).result()
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())
    assert reached > 0.8
