"""Compiles loops of script code: numbers, strings, containers and small tensors.

`translator` walks the nodes, with the rules of `numbers`, `sequences`, `strings`, `dicts`,
`tensors`, `pointwise`, `indexing` and `reductions`.

The code works on private copies, which `exchange` makes in the form that `layout` describes. So it
needs no GIL, and wherever an error is due it just declines: Python then runs the loop again and
raises. `group` runs it in slices of time, and `heap` collects garbage between them.
"""

from . import dicts, indexing, reductions, strings  # noqa: F401  (each registers its rules)
from .group import compile_script
from .translator import check_script

__all__ = ["check_script", "compile_script"]
