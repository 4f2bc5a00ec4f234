"""Rewrites that spare copying the keys of attention, or a table that is searched like them."""

from ....ir.sizes import Size, example_of, product
from ....prims.composites import Attention
from ....prims.products import Matmul
from ....prims.rewrites import Uses
from ....prims.term import FLOATS, Term
from ....prims.views import (
    Broadcast,
    Reshape,
    Transpose,
    broadcast,
    compact,
    reshape,
    swap_last,
    with_size,
)
from ....prims.weights import is_weight
from .products import ROWS_WORTH_PACKING

_LONG_TABLE = 1024  # rows
_FEWEST_RESULTS = 64  # from a table, for its layout to matter
_SHORTEST_DOT = 32  # elements


def share_repeated_keys(term: Term, uses: Uses) -> Term | None:
    """As grouped queries have them. Their heads become [groups, members], over one copy."""
    if not isinstance(term.op, Attention):
        return None
    query, key, value, scale, *masks = term.operands
    heads = _merged_heads(key)
    if heads and heads == _merged_heads(value):
        split = (_with_split_heads(x, heads) for x in (query, *masks))
        (query, *masks), key, value = split, key.operands[0], value.operands[0]
    if not isinstance(key.op, Broadcast) or not isinstance(value.op, Broadcast):
        return None
    batch = term.op(query, key, value, scale, *masks).shape[:-2]
    query = broadcast(query, (*batch, *query.shape[-2:]))
    return reshape(term.op(query, _once(key), _once(value), scale, *masks), term.shape)


def _merged_heads(x: Term) -> tuple[Size, ...] | None:
    """The groups and their members, if `x` merges those axes of a broadcast."""
    if not isinstance(x.op, Reshape) or not isinstance(x.operands[0].op, Broadcast):
        return None
    old = x.operands[0].shape
    is_merged = len(old) >= 4 and x.shape == (*old[:-4], product(old[-4:-2]), *old[-2:])
    return old[-4:-2] if is_merged else None


def _with_split_heads(x: Term, heads: tuple[Size, ...]) -> Term:
    if x.ndim < 3:
        return x
    return reshape(x, with_size(x.shape, x.ndim - 3, *((1, 1) if x.shape[-3] == 1 else heads)))


def _once(matrices: Term) -> Term:
    distinct = compact(matrices)
    return broadcast(distinct, (*distinct.shape[:-2], *matrices.shape[-2:]))


def expand_lone_query(term: Term, uses: Uses) -> Term | None:
    """One query, as in decoding, does not repay packing many keys."""
    if not isinstance(term.op, Attention) or term.dtype not in FLOATS:
        return None
    key = term.operands[1]
    if is_weight(key) or not _suits_dot_products(term, swap_last(key)):
        return None
    return term.op.expand(*term.operands)


def read_table_along_its_rows(term: Term, uses: Uses) -> Term | None:
    """Swaps the factors of a product, if the large one varies and comes transposed."""
    if not isinstance(term.op, Matmul) or is_weight(term.operands[1]):
        return None
    left, right = term.operands
    rows, columns = map(example_of, term.shape[-2:])
    if term.shape[-1] == 1:
        is_better = _is_swapped(left) and rows >= _FEWEST_RESULTS
    else:
        is_long = rows < ROWS_WORTH_PACKING and columns >= _LONG_TABLE
        is_better = _is_swapped(right) and (is_long or _suits_dot_products(term, right))
    if not is_better or left.dtype != right.dtype:
        return None
    return swap_last(term.op(swap_last(right), swap_last(left)))


def _suits_dot_products(result: Term, table: Term) -> bool:
    """`table` is [..., length, count], and `result` has a row for each query."""
    queries = example_of(product(result.shape[:-1])) // example_of(product(table.shape[:-2]))
    length, count = map(example_of, table.shape[-2:])
    is_lone = result.shape[-2] == 1 and queries == 1
    return is_lone and count >= _FEWEST_RESULTS and length >= _SHORTEST_DOT


def _is_swapped(matrix: Term) -> bool:
    return isinstance(matrix.op, Transpose) and matrix.op.order[-2] == matrix.ndim - 1
