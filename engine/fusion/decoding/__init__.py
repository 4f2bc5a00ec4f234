"""Makes one group of a loop whose state grows, or that stops on a value, as decoders do.

`ports` turns the loop's inputs into terms, and checks each call against them. `paths` traces every
way through the body. `state` finds how each part of the state changes with the index, and builds
the loop. `group` compiles that, and puts the model's own lists and tensors together afterwards.
"""

from .group import compile_decoding_loop

__all__ = ["compile_decoding_loop"]
