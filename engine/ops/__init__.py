"""NumPy kernels, by family. Importing a family registers its operators."""

from . import (  # noqa: F401
    collected,
    containers,
    decomposed,
    gradients,
    in_place,
    neural,
    numeric,
    quantized,
    structure,
)
