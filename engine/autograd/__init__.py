"""Reverse-mode differentiation, for methods that call `torch.autograd`.

Gradients are written once, from terms to terms: `pointwise.py` and `structure.py` have the rule of
each primitive, and `reverse.py` chains them. So a gradient can be compiled, or differentiated
again, like any other computation.

A run keeps a `Tape` of the operators and groups that it calls. Each step on it has a `Formula`,
whose derivative is another formula: evaluated on NumPy at first, and compiled once it recurs.
"""

from . import pointwise, structure  # noqa: F401  (each registers its gradients)
