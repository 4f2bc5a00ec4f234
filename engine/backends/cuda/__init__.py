"""Runs fusion groups on a GPU, with torch as a library of ATen kernels. Importing it imports torch.

`rewrites`, `half` and `splitting` find the terms that torch computes in one call, and `fusing`
makes `formulas` of the pointwise rest. A `program` runs a formula or one of the `kernels` for each
term. The `group` moves a call's data and replays `captures` of the program. Only `card` and
`launching` call CUDA.
"""

from .backend import CudaBackend
from .card import open_card

__all__ = ["CudaBackend", "open_card"]
