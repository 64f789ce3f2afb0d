"""A thread pool that lives for one call, so that forks and concurrent callers are safe."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from numbers import Integral
from typing import Any, Self

from clearwood.exceptions import InputError
from clearwood.utils.cgroups import list_cpu_quotas

# Below this many array elements, waking another thread costs more than it saves.
_MIN_PARALLEL_ELEMENTS = 30_000


def count_usable_cores() -> int:
    """Return the number of cores that this process's CPU affinity and cgroup quotas allow."""
    return min([os.process_cpu_count() or 1, *list_cpu_quotas()])


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`: None and -1 mean all cores, -2 all but one, and so on."""
    if n_jobs is None:
        return count_usable_cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a number of threads, or -1 for all cores; got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, count_usable_cores() + 1 + n_jobs)


class Threads:
    """A pool of `count` threads, including the caller's. Each has an index, to select its own buffers."""

    def __init__(self, count: int) -> None:
        self.count = count
        # Created on first use, so that a call for one row does not pay for it.
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def run[Task](
        self, function: Callable[[int, Task], object], tasks: Iterable[Task], n_elements: int
    ) -> None:
        """Call `function(thread_index, task)` for each of `tasks`.

        `n_elements` is the total size of the work, and small work stays on the calling thread.
        An exception or Ctrl-C cancels the tasks that have not started.
        """
        queue = deque(tasks)

        def run_queued_tasks(thread_index: int) -> None:
            try:
                while True:
                    try:
                        task = queue.popleft()
                    except IndexError:
                        return
                    function(thread_index, task)
            finally:
                queue.clear()

        n_threads = min(self.count, len(queue)) if n_elements >= _MIN_PARALLEL_ELEMENTS else 1
        if n_threads <= 1:
            run_queued_tasks(0)
            return
        self._pool = self._pool or ThreadPoolExecutor(self.count - 1, thread_name_prefix="clearwood")
        futures = [self._pool.submit(run_queued_tasks, thread_index) for thread_index in range(1, n_threads)]
        run_queued_tasks(0)
        for future in futures:
            future.result()

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task], n_elements: int
    ) -> list[Result]:
        """Return `function(task)` for each of `tasks`, in order. See `run` for `n_elements`."""
        if n_elements < _MIN_PARALLEL_ELEMENTS:
            return list(map(function, tasks))
        results: dict[int, Result] = {}

        def store_result(_: int, indexed_task: tuple[int, Task]) -> None:
            index, task = indexed_task
            results[index] = function(task)

        self.run(store_result, enumerate(tasks), n_elements)
        return [results[index] for index in range(len(results))]

    def sum[Task](self, function: Callable[[Task], Any], tasks: Iterable[Task], n_elements: int) -> Any:
        """Return the sum of `function(task)` over `tasks`, in any order. See `run` for `n_elements`."""
        totals: list[Any] = [0] * self.count

        def add_result(thread_index: int, task: Task) -> None:
            totals[thread_index] += function(task)

        self.run(add_result, tasks, n_elements)
        return sum(totals)


def prefetch_iterator[Item](items: Iterator[Item], is_enabled: bool = True) -> Generator[Item]:
    """Yield `items`, fetching each on another thread while the caller processes the previous one."""
    if not is_enabled:
        yield from items
        return

    def fetch_next() -> list[Item]:
        return list(islice(items, 1))

    with ThreadPoolExecutor(1, thread_name_prefix="clearwood") as pool:
        future = pool.submit(fetch_next)
        while fetched := future.result():
            future = pool.submit(fetch_next)
            yield fetched.pop()  # Holds no reference, so the caller can free the item.
