"""Turns a profiled graph into guarded regions, each of which a backend compiles as one group.

`profiles` observes the first runs. `regions` finds runs of pure nodes and has the `tracer` lower
them to primitives. `results` says what the backend must give, and `groups` compiles the regions
that are worth it. `fuser` puts those behind `guards`, and `residency` keeps results on a GPU.
`gradients` has the regions of a method that calls autograd.
"""
