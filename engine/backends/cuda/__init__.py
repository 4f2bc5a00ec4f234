"""Runs fusion groups on a GPU, with torch as a library of ATen kernels. Importing it imports torch.

`rewrites` and `half` find the terms that torch computes in one call. A `program` runs one of the
`kernels` for each term. The `group` moves a call's data and replays `captures` of the program.
Only `card` knows CUDA.
"""

from .backend import CudaBackend
from .card import open_card

__all__ = ["CudaBackend", "open_card"]
