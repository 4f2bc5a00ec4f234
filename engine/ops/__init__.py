"""NumPy kernels, by family. Importing a family registers its operators."""

from . import collected, containers, decomposed, in_place, neural, numeric, quantized, structure  # noqa: F401
