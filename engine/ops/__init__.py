"""NumPy kernels, by family. Importing a family registers its operators."""

from . import containers, neural, numeric, quantized, structure  # noqa: F401
