"""Contractions over named dimensions, reduced to batched matrix products."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ...errors import ExecutionError
from ...ir.dtypes import Tensor, code_of_dtype
from ...ir.operators import Effects
from ..checks import check_same_dtype, require, wrap_dims
from ..dispatch import Aten
from ..registry import composite
from .views import sizes_of

Label = str | int  # a letter, or a position under the ellipsis counted from its end

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class Term(NamedTuple):
    tensor: Tensor
    labels: Sequence[Label]

    def ordered(self, aten: Aten, labels: Sequence[Label]) -> Any:
        order = [self.labels.index(label) for label in labels]
        return self.tensor if order == sorted(order) else aten.permute(self.tensor, order)


def _parse_subscripts(text: str, ellipsis_rank: int) -> list[Label]:
    parts = _SUBSCRIPTS.fullmatch(text)
    if parts is None:
        raise ExecutionError(f"einsum(): invalid subscripts {text!r}")
    before, ellipsis, after = parts.groups()
    return [*before, *range(-ellipsis_rank if ellipsis else 0, 0), *after]


@lru_cache(maxsize=256)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    require(len(texts) == len(ranks), "einsum(): the equation names another number of operands")
    unnamed = [rank - sum(map(str.isalpha, text)) for text, rank in zip(texts, ranks, strict=True)]
    inputs = list(map(_parse_subscripts, texts, unnamed))
    require(tuple(map(len, inputs)) == ranks, "einsum(): subscripts do not match the dimensions")
    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    output = _parse_subscripts(right, max(unnamed))
    is_known = all(label in counts for label in output if isinstance(label, str))
    require(is_known, "einsum(): an output subscript does not appear in any input")
    require(len(set(output)) == len(output), "einsum(): an output subscript appears twice")
    return inputs, output


def _take_diagonals(aten: Aten, term: Term) -> Term:
    x, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            dims = [dim for dim, other in enumerate(labels) if other == label][:2]
            require(x.shape[dims[0]] == x.shape[dims[1]], f"einsum(): sizes of {label} differ")
            x = aten.diagonal(x, 0, *dims)
            labels = [*(other for dim, other in enumerate(labels) if dim not in dims), label]
    return Term(x, labels)


def _sum_others(aten: Aten, term: Term, wanted: set[Label], dtype: int | None = None) -> Term:
    x, labels = term
    dims = [dim for dim, label in enumerate(labels) if label not in wanted]
    if not dims:
        return term
    total = aten.sum(x, dims, dtype=dtype)
    return Term(total, [label for label in labels if label in wanted])


def _stretched(aten: Aten, term: Term, other: Term, labels: Sequence[Label]) -> Term:
    """Expand the summed dimensions that have size 1 in `term` only."""
    own = dict(zip(term.labels, sizes_of(aten, term.tensor), strict=True))
    theirs = dict(zip(other.labels, sizes_of(aten, other.tensor), strict=True))
    stretched = {label: theirs[label] for label in labels if theirs[label] not in (own[label], 1)}
    if not stretched:
        return term
    return Term(aten.expand(term.tensor, list((own | stretched).values())), term.labels)


def _contract(aten: Aten, left: Term, right: Term, wanted: set[Label]) -> Term:
    """Multiply two terms and sum over the labels that are not wanted."""
    left = _sum_others(aten, left, wanted.union(right.labels), code_of_dtype(left.tensor.dtype))
    right = _sum_others(aten, right, wanted.union(left.labels), code_of_dtype(right.tensor.dtype))
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in wanted]
    summed = [label for label in shared if label not in wanted]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]
    left, right = _stretched(aten, left, right, summed), _stretched(aten, right, left, summed)

    a, row_sizes, _ = _as_matrices(aten, left, batch, rows, summed)
    b, _, column_sizes = _as_matrices(aten, right, batch, summed, columns)
    product = aten.matmul(a, b) if summed else aten.mul(a, b)
    shape = [*sizes_of(aten, product)[:-2], *row_sizes, *column_sizes]
    return Term(aten.reshape(product, shape), [*batch, *rows, *columns])


def _as_matrices(
    aten: Aten, term: Term, batch: list[Label], rows: list[Label], columns: list[Label]
) -> tuple[Any, list[int], list[int]]:
    """The term as a batch of matrices, and the sizes that went into its rows and its columns."""
    x = term.ordered(aten, [*batch, *rows, *columns])
    sizes, first_column = sizes_of(aten, x), len(batch) + len(rows)
    row_sizes, column_sizes = sizes[len(batch) : first_column], sizes[first_column:]
    shape = [*sizes[: len(batch)], math.prod(row_sizes), math.prod(column_sizes)]
    return aten.reshape(x, shape), row_sizes, column_sizes


def _contract_all(aten: Aten, terms: list[Term], output: list[Label], path: list[int]) -> Any:
    """`path` names pairs of terms. The product of each pair goes to the end of the list."""
    require(len(path) == 2 * (len(terms) - 1), "einsum(): the path does not fit the operands")
    for first, second in map(sorted, zip(path[::2], path[1::2], strict=True)):
        require(0 <= first < second < len(terms), "einsum(): the path names a missing operand")
        right, left = terms.pop(second), terms.pop(first)
        wanted = set(output).union(*(term.labels for term in terms))
        terms.append(_contract(aten, left, right, wanted))
    return _sum_others(aten, terms[0], set(output)).ordered(aten, output)


def _left_to_right(count: int) -> list[int]:
    path = [0, 1] if count > 1 else []
    for last_product in range(count - 2, 0, -1):
        path += [0, last_product]
    return path


@composite(
    "aten::einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor",
    effects=Effects(aliases=("tensors",)),
)
def einsum(aten: Aten, equation: str, tensors: list[Tensor], path: list[int] | None) -> Any:
    inputs, output = _parse(equation, tuple(x.ndim for x in tensors))
    terms = [_take_diagonals(aten, term) for term in map(Term, tensors, inputs)]
    return _contract_all(aten, terms, output, path or _left_to_right(len(terms)))


@composite(
    "aten::tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor",
    out=True,
)
def tensordot(aten: Aten, a: Tensor, b: Tensor, dims_a: list[int], dims_b: list[int]) -> Any:
    require(len(dims_a) == len(dims_b), "both dimension lists should have same length")
    check_same_dtype(a, b)
    summed = dict(zip(wrap_dims(dims_b, b.ndim), wrap_dims(dims_a, a.ndim), strict=True))
    left = Term(a, range(a.ndim))
    right = Term(b, [summed.get(dim, a.ndim + dim) for dim in range(b.ndim)])
    wanted = {*left.labels, *right.labels}.difference(summed.values())
    return _contract(aten, left, right, wanted).tensor
