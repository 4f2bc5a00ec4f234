"""The rule of each operator, one family a file. `Lowering` applies them."""

# Importing a family registers its rules.
from . import (  # noqa: F401
    activations,
    bags,
    convolution,
    detection,
    distances,
    factories,
    indexing,
    joins,
    normalization,
    pointwise,
    pooling,
    products,
    quantized,
    quantized_functions,
    recurrent,
    reductions,
    resampling,
    resizing,
    sampling,
    scalars,
    sorting,
    views,
)
from .calls import Lowering, lifted
from .operands import Number

__all__ = ["Lowering", "Number", "lifted"]
