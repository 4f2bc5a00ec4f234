"""The layers of neural networks: convolution, pooling, normalisation, attention and the like."""

from . import (  # noqa: F401
    attention,
    cells,
    convolution,
    embedding,
    normalization,
    padding,
    pooling,
    recurrent,
)
