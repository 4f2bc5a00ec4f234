"""Between NumPy's arrays and torch's tensors, in host memory."""

import numpy as np
import torch

from ...ir.dtypes import BFLOAT16, DType, Tensor

_BYTES_FOR_THREADS = 1 << 20  # from which torch copies faster than NumPy, on its threads


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def tensor_of(array: Tensor) -> torch.Tensor:
    """It shares the array's memory if that is contiguous, aligned and writable."""
    array = np.require(array, requirements=("C", "A", "W"))
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def array_of(tensor: torch.Tensor) -> Tensor:
    """A copy, so that a result does not hold on to pinned memory."""
    if tensor.dtype == torch.bfloat16:
        return array_of(tensor.view(torch.int16)).view(BFLOAT16)
    if tensor.nbytes < _BYTES_FOR_THREADS:
        return tensor.numpy().copy("K")
    array = np.empty_like(tensor.numpy())
    torch.from_numpy(array).copy_(tensor)
    return array
