"""Dividing the work of one tree level into tasks for threads. Work is measured in rows times columns."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.arrays import Array

# A task should be large enough to amortize its overhead, and small enough to balance the threads.
_MIN_TASK_SIZE = 80_000
_MAX_TASK_SIZE = 1_000_000
_TASKS_PER_THREAD = 6


def _choose_task_size(work_size: int, n_threads: int) -> int:
    if n_threads == 1:
        return _MAX_TASK_SIZE
    return min(max(work_size // (_TASKS_PER_THREAD * n_threads), _MIN_TASK_SIZE), _MAX_TASK_SIZE)


def list_node_ranges(node_sizes: Array, n_threads: int, n_columns: int = 1) -> list[slice]:
    """Divide the nodes into consecutive ranges of about one task each, or more if a node is large."""
    work_size = int(node_sizes.sum()) * n_columns
    task_size = _choose_task_size(work_size, n_threads)
    if work_size <= task_size:
        return [slice(0, len(node_sizes))]
    work_ends = node_sizes.cumsum() * n_columns
    inner_bounds = work_ends.searchsorted(np.arange(task_size, work_size, task_size)) + 1
    bounds = sorted({0, *inner_bounds.tolist(), len(node_sizes)})
    return [slice(start, end) for start, end in pairwise(bounds)]


def iter_tiles(node_sizes: Array, n_threads: int, n_columns: int) -> Iterator[tuple[slice, slice]]:
    """Yield (columns, nodes) ranges of about one task each, which together cover all columns and nodes."""
    if n_columns == 0:
        return
    work_size = int(node_sizes.sum()) * n_columns
    task_size = _choose_task_size(work_size, n_threads)
    if work_size <= task_size:
        yield slice(0, n_columns), slice(0, len(node_sizes))
        return
    for nodes in list_node_ranges(node_sizes, n_threads, n_columns):
        n_rows = max(int(node_sizes[nodes].sum()), 1)
        n_tasks = max(n_rows * n_columns // task_size, 1)
        columns_per_task = ceil_divide(n_columns, n_tasks)
        for start in range(0, n_columns, columns_per_task):
            yield slice(start, start + columns_per_task), nodes
