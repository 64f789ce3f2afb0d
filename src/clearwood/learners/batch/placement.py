"""Choosing where a table is trained: in memory, on disk, or on a cluster."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from clearwood.io.dataset import Dataset, open_dataset
from clearwood.io.scanning import check_shape, load_training_data
from clearwood.learners.batch.in_memory import DEFAULT_SIZES, InMemorySizes
from clearwood.learners.batch.out_of_core.budget import (
    MIN_WORKING_BYTES,
    READER_BYTES,
    USABLE_FRACTION,
    BlockSizes,
    MemoryBudget,
    estimate_node_bytes,
    estimate_row_bytes,
)
from clearwood.learners.batch.params import Algorithm, Search, TreeParams
from clearwood.learners.batch.sample import MAX_SAMPLE_ROWS
from clearwood.learners.batch.training import InMemoryRows, TrainingRows, train_tree
from clearwood.learners.resources import Resources
from clearwood.utils.jit import on_first_compile
from clearwood.utils.memory import measure_available_bytes, measure_resident_bytes, release_freed_memory
from clearwood.utils.progress import CollectedProgress, Progress
from clearwood.utils.threads import Threads

if TYPE_CHECKING:
    from clearwood.learners.batch.out_of_core.pool import ShardPool

# A smaller fit runs in memory without a check of the available memory.
_SMALL_FIT_BYTES = 50 * 10**6
_AVAILABLE_MEMORY_FRACTION = 0.75
# Dask pauses a worker at 0.8 of its limit.
_DASK_LIMIT_FRACTION = 0.7
# The estimate is rough, so it is multiplied by this factor before comparison with a user's limit.
_ESTIMATE_MARGIN = 2
_BYTES_PER_FILE_VALUE = 32
_TEXT_COPIES = 4


@dataclass(frozen=True)
class SizeOverrides:
    """Sizes that otherwise follow from the table and the memory budget."""

    block_sizes: BlockSizes | None = None  # forces an out-of-core fit
    batch_bytes: int | None = None
    in_memory_sizes: InMemorySizes = DEFAULT_SIZES
    max_sample_rows: int = MAX_SAMPLE_ROWS  # the only one that can change the tree


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    params: TreeParams
    selects_pruning_strength: bool
    resources: Resources
    overrides: SizeOverrides = SizeOverrides()


class _WarmUpCase(NamedTuple):
    """What decides the kernels that a fit loads."""

    algorithm: Algorithm
    has_weights: bool
    search: Search

    @classmethod
    def from_inputs(cls, dataset: Dataset, params: TreeParams) -> _WarmUpCase:
        has_weights = dataset.weight_values is not None or dataset.metadata.weight_name is not None
        return cls(params.algorithm, has_weights, params.search if params.uses_search else "greedy")


@contextmanager
def open_training_rows(dataset: Dataset, request: FitRequest, threads: Threads) -> Iterator[TrainingRows]:
    """Yield the rows of `dataset`: on the cluster if there is one, else in memory if they fit, or on disk."""
    dataset.require_target()
    check_shape(dataset)
    resources = request.resources
    limit_bytes = resources.limit_bytes
    if resources.client is not None:
        with _open_out_of_core_rows(dataset, request, None, threads) as rows:
            yield rows
        return

    requires_disk = resources.work_dir is not None or request.overrides.block_sizes is not None
    baseline_bytes = 0 if resources.limits_entire_process or limit_bytes is None else measure_resident_bytes()
    estimated_bytes = _estimate_memory(dataset, threads.count, is_limited=limit_bytes is not None)
    budget = None
    fits_in_memory = True
    if limit_bytes is not None:
        reader_bytes = 0 if dataset.table.is_resident else int(min(READER_BYTES, estimated_bytes))
        budget = _measure_budget(
            _WarmUpCase.from_inputs(dataset, request.params),
            limit_bytes,
            baseline_bytes,
            reader_bytes,
            exempts_code_loading=not resources.limits_entire_process,
        )
        fits_in_memory = _ESTIMATE_MARGIN * estimated_bytes < budget.working_bytes
    elif estimated_bytes > _SMALL_FIT_BYTES or requires_disk:
        free_bytes = int(_AVAILABLE_MEMORY_FRACTION * measure_available_bytes())
        working_bytes = max(free_bytes - READER_BYTES, MIN_WORKING_BYTES)
        budget = MemoryBudget(free_bytes, working_bytes, is_user_limit=False)
        fits_in_memory = estimated_bytes < working_bytes

    if requires_disk or not fits_in_memory:
        with _open_out_of_core_rows(dataset, request, budget, threads) as rows:
            yield rows
        return
    data = load_training_data(dataset, threads, resources.progress)
    max_nodes = None
    if budget is not None and budget.is_user_limit:
        if request.selects_pruning_strength:
            budget.check_pruning_sample_fits(data.table.n_rows, len(data.table.columns), data.n_classes)
        max_nodes = int(budget.working_bytes - estimated_bytes) // estimate_node_bytes(data.n_classes)
    yield InMemoryRows(
        schema=data.table.schema,
        class_counts=data.count_classes()[0],
        count_per_row=data.count_per_row,
        max_nodes=max_nodes,
        data=data,
        threads=threads,
        sizes=request.overrides.in_memory_sizes,
        max_sample_rows=request.overrides.max_sample_rows,
    )


def _measure_budget(
    warm_up_case: _WarmUpCase,
    limit_bytes: int,
    baseline_bytes: int,
    reader_bytes: int,
    exempts_code_loading: bool,
) -> MemoryBudget:
    """Load all code, and return `limit_bytes` minus the resident set size above `baseline_bytes`.

    `reader_bytes` are reserved for reading files. With `exempts_code_loading`, a limit that a second call
    would meet also passes on the first call.
    """
    with on_first_compile(partial(_compile_in_subprocess, warm_up_case)):
        _warm_up(warm_up_case)
    if reader_bytes:
        import pyarrow.parquet  # noqa: F401

        import clearwood.io.file_table  # noqa: F401
    release_freed_memory()
    used_bytes = max(measure_resident_bytes() - baseline_bytes, 0)
    working_bytes = int(USABLE_FRACTION * (limit_bytes - used_bytes)) - reader_bytes
    if exempts_code_loading:
        bytes_without_code = int(USABLE_FRACTION * limit_bytes) - reader_bytes
        working_bytes = max(working_bytes, min(bytes_without_code, MIN_WORKING_BYTES))
    budget = MemoryBudget(limit_bytes, working_bytes)
    budget.check_fits(MIN_WORKING_BYTES, "for training", hint="Default pruning or many categories need more.")
    return budget


def _compile_in_subprocess(case: _WarmUpCase) -> None:
    """Fill the kernel cache from another process, because the compiler never returns its memory.

    If that fails, this process compiles for itself.
    """
    code = f"from {__name__} import _warm_up, _WarmUpCase; _warm_up({case!r})"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, "-P", "-c", code], env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )


@cache
def _warm_up(case: _WarmUpCase) -> None:
    """Train on a tiny table, so that the memory of imports and compilation is allocated and measurable."""
    values = np.arange(600)
    X = {"continuous": np.sin(values), "discrete": values % 3, "category": np.array(["a", "b"])[values % 2]}
    y = (np.sin(values) > 0) ^ (values % 6 == 0)
    budget = MemoryBudget(MIN_WORKING_BYTES, MIN_WORKING_BYTES)
    algorithms: list[Algorithm] = ["histogram", "sprint"] if case.algorithm == "auto" else [case.algorithm]
    # Large weights need histograms of int64, which have their own compiled kernels.
    weight_arrays = [None, 1.5 + np.cos(values)] if case.has_weights else [None]
    for algorithm, weights in product(algorithms, weight_arrays):
        request = FitRequest(
            params=TreeParams(algorithm=algorithm, max_depth=4, search=case.search),
            selects_pruning_strength=True,
            resources=Resources(progress=CollectedProgress()),
        )
        with (
            Threads(1) as threads,
            _open_out_of_core_rows(open_dataset(X, y, weights), request, budget, threads) as rows,
        ):
            train_tree(rows, request.params, None, threads, Progress())


def _measure_worker_budget(
    warm_up_case: _WarmUpCase,
    limit_bytes: int | None,
    n_workers: int,
    reader_bytes: int,
    dask_limit_bytes: int | None,
) -> MemoryBudget:
    """Return the budget of the current worker: from the user's `limit_bytes`, or else from free memory."""
    if limit_bytes is not None:
        return _measure_budget(warm_up_case, limit_bytes, 0, reader_bytes, exempts_code_loading=False)
    default_limit = measure_resident_bytes() + int(
        _AVAILABLE_MEMORY_FRACTION * measure_available_bytes() / n_workers
    )
    if dask_limit_bytes:
        default_limit = min(default_limit, int(_DASK_LIMIT_FRACTION * dask_limit_bytes))
    budget = _measure_budget(warm_up_case, default_limit, 0, reader_bytes, exempts_code_loading=False)
    return replace(budget, is_user_limit=False)


@contextmanager
def _open_out_of_core_rows(
    dataset: Dataset,
    request: FitRequest,
    local_budget: MemoryBudget | None,
    threads: Threads,
) -> Iterator[TrainingRows]:
    """Yield the rows on this machine's disk within `local_budget`, or on the cluster if that is None."""
    from clearwood.learners.batch.out_of_core.driver import OutOfCoreConfig, load_out_of_core_rows
    from clearwood.learners.batch.out_of_core.pool import LocalShardPool
    from clearwood.learners.batch.out_of_core.run_record import load_run_record
    from clearwood.learners.batch.out_of_core.shard import Shard
    from clearwood.learners.batch.out_of_core.workspace import open_workspace

    resources = request.resources
    progress = resources.progress
    with ExitStack() as stack:
        workspace = stack.enter_context(open_workspace(resources.work_dir))
        pool: ShardPool
        if local_budget is not None:
            pool = LocalShardPool(Shard(dataset, workspace, threads, progress))
            budget = local_budget
            n_threads = threads.count
        else:
            from clearwood.learners.batch.out_of_core.cluster import open_dask_pool

            # A run resumes with as many shards as it had, on however many workers there are.
            previous = load_run_record(workspace)
            n_shards = previous.n_shards if previous else None
            pool = stack.enter_context(
                open_dask_pool(resources.client, dataset, n_shards, workspace.temporary_store, progress)
            )
            reader_bytes = int(min(READER_BYTES, _estimate_memory(dataset, 1, is_limited=True)))
            warm_up_case = _WarmUpCase.from_inputs(dataset, request.params)
            budget, n_threads = pool.measure_workers(
                partial(_measure_worker_budget, warm_up_case, resources.limit_bytes, pool.size, reader_bytes)
            )
        config = OutOfCoreConfig(
            params=request.params,
            selects_pruning_strength=request.selects_pruning_strength,
            budget=budget,
            n_threads=n_threads,
            max_sample_rows=request.overrides.max_sample_rows,
            block_sizes=request.overrides.block_sizes,
            batch_bytes=request.overrides.batch_bytes,
        )
        yield load_out_of_core_rows(dataset, config, pool, workspace, progress)


def _estimate_memory(dataset: Dataset, n_threads: int, is_limited: bool) -> float:
    """Return roughly the bytes that reading and training in memory would take."""
    table = dataset.table
    if table.n_rows is not None:
        n_bytes = table.n_rows * estimate_row_bytes(len(dataset.names), n_threads)
        return n_bytes + _TEXT_COPIES * table.estimate_size()[1] if is_limited else n_bytes
    n_values, text_bytes = table.estimate_size()
    # A lazy frame's size is unknown, which matters only under a limit.
    return _BYTES_PER_FILE_VALUE * n_values + (_TEXT_COPIES * text_bytes if is_limited or n_values else 0)
