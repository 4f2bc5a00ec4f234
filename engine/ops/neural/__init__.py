"""The layers of neural networks: convolution, pooling, normalisation, attention and the like."""

from . import (  # noqa: F401
    attention,
    audio,
    cells,
    class_losses,
    convolution,
    detection,
    distances,
    embedding,
    grid,
    interpolation,
    losses,
    nested,
    normalization,
    padding,
    patches,
    pooling,
    recurrent,
    sequences,
    transformer,
)
