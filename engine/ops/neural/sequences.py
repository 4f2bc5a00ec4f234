"""Batches of sequences with different lengths, padded or packed."""

import numpy as np

from ...errors import ExecutionError
from ...ir.dtypes import INT64, Scalar, Tensor
from ...ir.operators import Effects
from ..registry import op
from .arrays import allocate

_SIZED_BY_LENGTHS = Effects(data_dependent_shape=True)


@op(
    "aten::_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first)"
    " -> (Tensor, Tensor)",
    effects=_SIZED_BY_LENGTHS,
)
def pack_padded_sequence(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    steps = x.swapaxes(0, 1) if batch_first else x
    if not x.size:
        raise ExecutionError("cannot pack empty tensors")
    if lengths.dtype != INT64 or lengths.shape != steps.shape[1:2]:
        raise ExecutionError(f"expected {steps.shape[1]} lengths of type int64, one a sequence")
    if (np.diff(lengths) > 0).any():
        raise ExecutionError("`lengths` must be sorted in decreasing order if `enforce_sorted`")
    if lengths[-1] < 1 or lengths[0] > len(steps):
        raise ExecutionError(f"the length of every sequence must be from 1 to {len(steps)}")
    is_present = np.arange(lengths[0])[:, None] < lengths
    return steps[: lengths[0]][is_present], is_present.sum(axis=1)


@op(
    "aten::_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, "
    "Scalar padding_value, int total_length) -> (Tensor, Tensor)",
    effects=_SIZED_BY_LENGTHS,
)
def pad_packed_sequence(
    rows: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: Scalar, total_length: int
) -> tuple[Tensor, Tensor]:
    longest, batch = len(batch_sizes), int(batch_sizes[0])
    if 0 < total_length < longest:
        raise ExecutionError(f"total_length={total_length} is less than the longest, {longest}")
    shape = (max(longest, total_length), batch, *rows.shape[1:])
    steps = allocate(shape, rows.dtype, padding_value)
    is_present = np.arange(batch) < batch_sizes[:, None]
    steps[:longest][is_present] = rows
    return steps.swapaxes(0, 1) if batch_first else steps, is_present.sum(axis=0)


@op(
    "aten::pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0., "
    'str padding_side="right") -> Tensor'
)
def pad_sequence(
    sequences: list[Tensor], batch_first: bool, padding_value: float, padding_side: str
) -> Tensor:
    if not sequences:
        raise ExecutionError("received an empty list of sequences")
    if padding_side not in ("left", "right"):
        raise ExecutionError(f"expected padding_side to be left or right, not {padding_side!r}")
    longest, first = max(map(len, sequences)), sequences[0]
    leading = (len(sequences), longest) if batch_first else (longest, len(sequences))
    result = allocate((*leading, *first.shape[1:]), first.dtype, padding_value)
    slots = result if batch_first else result.swapaxes(0, 1)
    for slot, sequence in zip(slots, sequences, strict=True):
        start = longest - len(sequence) if padding_side == "left" else 0
        slot[start : start + len(sequence)] = sequence
    return result
