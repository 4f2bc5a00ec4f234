"""Runs fusion groups on a GPU, with torch as a library of ATen kernels. Importing it imports torch.

`rewrites` and `half` edit a copy of the group. A `program` calls one of the `operators` for each
node. The `group` moves a call's data and replays `captures` of the program. Only `card` knows CUDA.
"""

from .backend import CudaBackend
from .card import open_card

__all__ = ["CudaBackend", "open_card"]
