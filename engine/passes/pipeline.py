"""The orders in which the executor runs the passes."""

from ..ir import Graph
from .argument_views import make_argument_views_strict, make_written_views_strict
from .autocast import apply_autocast
from .constant_pooling import pool_constants
from .constant_propagation import propagate_constants
from .cse import eliminate_common_subexpressions
from .dead_code import eliminate_dead_code
from .fixed_point import Pass, run_to_fixed_point
from .freeze import FrozenModule
from .gradients import open_no_grad_blocks, remove_tracked_mutation, use_taped_forms
from .inline import inline_calls
from .list_mutation import remove_list_mutation
from .list_repetition import repeat_list_items
from .local_objects import dissolve_local_objects
from .loop_collection import collect_loop_outputs
from .loop_invariants import hoist_loop_invariants
from .loop_unrolling import unroll_loops
from .lower_tuples import lower_tuples
from .mutation_removal import remove_mutation
from .peephole import simplify_locally
from .traced_floats import narrow_traced_floats

CANONICALIZATION: tuple[Pass, ...] = (
    inline_calls,
    apply_autocast,
    eliminate_dead_code,
    pool_constants,
    make_written_views_strict,
)
SIMPLIFICATION: tuple[Pass, ...] = (
    propagate_constants,
    eliminate_dead_code,
    pool_constants,
    dissolve_local_objects,
    lower_tuples,
    remove_list_mutation,
    simplify_locally,
    unroll_loops,
    remove_mutation,
    collect_loop_outputs,
    repeat_list_items,
    eliminate_common_subexpressions,
    hoist_loop_invariants,
)
# These merge or move tensors that autograd tells apart, or hide them from the tape.
_UNSAFE_ON_TAPE = (
    remove_mutation,
    collect_loop_outputs,
    eliminate_common_subexpressions,
    hoist_loop_invariants,
)
_FOR_THE_TAPE: tuple[Pass, ...] = (inline_calls, open_no_grad_blocks, inline_calls, use_taped_forms)


def canonicalize(graph: Graph, is_taped: bool = False) -> bool:
    """The little that a SIMPLE plan gets."""
    changes = [run_pass(graph) for run_pass in (*_FOR_THE_TAPE * is_taped, *CANONICALIZATION)]
    return any(changes)


def optimize(graph: Graph, frozen: FrozenModule | None = None, is_taped: bool = False) -> bool:
    """Every pass, to a fixed point. With `frozen`, input 0 must be that module or a session of it.

    The subgraph of a fork is inlined and frozen here; its own executor does the rest.
    """
    of_a_method = [frozen.fold_attributes, make_argument_views_strict] if frozen else []
    passes = [inline_calls, *of_a_method, apply_autocast, *SIMPLIFICATION]
    if is_taped:
        passes = [*_FOR_THE_TAPE, *(p for p in passes if p not in _UNSAFE_ON_TAPE)]
        passes += [remove_tracked_mutation] if frozen else []  # else the grad mode is not known
    changed = inline_calls(graph)
    changed |= frozen is not None and narrow_traced_floats(graph, frozen.root)
    changed |= run_to_fixed_point(graph, passes)
    # Last, because mutation removal leaves far fewer views written.
    return (frozen is not None and make_written_views_strict(graph)) or changed
