"""NumPy kernels, by family. Importing a family registers its operators."""

from . import containers, neural, numeric, structure  # noqa: F401
