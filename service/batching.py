"""Joins calls along the first axis of their tensors, and splits the result again."""

from contextlib import suppress
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np

from .jobs import Job, Lane
from .runners.protocol import Arguments
from .values import leaves, map_leaves, outline

_SEARCH_DEPTH = 256  # keeps the cost of a batch level when the queue is long


def mark_joinable(job: Job) -> None:
    """A job can be joined if all its tensors have the same, non-zero, number of rows."""
    lengths = {leaf.shape[:1] for leaf in leaves(job.arguments) if isinstance(leaf, np.ndarray)}
    match list(lengths):
        case [(rows,)] if rows:
            if padding := job.target.lane.padding:
                with suppress(MemoryError):
                    job.padded = padding.apply(job.args, job.kwargs)
            job.rows, job.batch_key = rows, outline(job.arguments, first_axis=1)


def next_batch(lane: Lane) -> list[Job]:
    """The lane's first job, and those behind it that can go with it."""
    waiting = lane.waiting.choose()
    first = next(waiting)
    batch, rows = [first], first.rows
    if first.batch_key is not None:
        for job in islice(waiting, _SEARCH_DEPTH):
            if job.batch_key == first.batch_key and rows + job.rows <= lane.max_batch_rows:
                batch.append(job)
                rows += job.rows
    return batch


def join(jobs: list[Job]) -> Arguments:
    columns = zip(*(leaves(job.arguments) for job in jobs), strict=True)

    def join_column(leaf: Any) -> Any:
        column = next(columns)
        return np.concatenate(column) if isinstance(leaf, np.ndarray) else leaf

    args, kwargs = map_leaves(join_column, jobs[0].arguments)
    return args, kwargs


def split(result: Any, jobs: list[Job]) -> list[Any] | None:
    """Each job's rows of the result, or None if some part of it does not have one row for each."""
    edges = [0, *accumulate(job.rows for job in jobs)]
    for leaf in leaves(result):
        has_all_rows = isinstance(leaf, np.ndarray) and leaf.shape[:1] == (edges[-1],)
        if leaf is not None and not has_all_rows:
            return None
    parts = [_rows_of(result, slice(start, end)) for start, end in pairwise(edges)]
    try:
        return [_trimmed(part, job) for part, job in zip(parts, jobs, strict=True)]
    except ValueError:
        return None


def _trimmed(result: Any, job: Job) -> Any:
    padding = job.target.lane.padding
    return padding.trim(result, job.padded) if padding and job.padded else result


def _rows_of(result: Any, rows: slice) -> Any:
    return map_leaves(lambda leaf: None if leaf is None else leaf[rows], result)
