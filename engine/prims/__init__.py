"""The compiler's middle: the few primitives that every operator is lowered to.

A `Term` is a primitive applied to other terms, and a `Computation` is the terms between a group's
inputs and its results. `lower/` has the rule of each operator, and `rewrites/` what can be improved
without knowing the backend. A backend implements the primitives, and may claim a composite whole.
"""
