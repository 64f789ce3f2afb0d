"""Connecting to a Dask cluster, and running actors on workers that may pause, die or not exist yet."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Concatenate, Self

from clearwood.exceptions import InputError, make_missing_extra_error
from clearwood.utils.threads import resolve_thread_count

MAX_LOSSES_PER_ACTOR = 3
_POLL_SECONDS = 0.5
_FAST_POLL_SECONDS = 0.1
# A call can fail before the scheduler has detected that its worker, or a peer, is gone.
_LOSS_DETECTION_SECONDS = 5.0
_CONNECT_TIMEOUT_SECONDS = 10
_SCHEDULER_TIMEOUT_SECONDS = 30
_DEFAULT_WORKER_TIMEOUT_SECONDS = 30
_WORKER_TIMEOUT_SETTING = "distributed.scheduler.no-workers-timeout"


class ClusterError(InputError):
    """The cluster cannot run, or finish, the job."""


class WorkerLostError(ClusterError):
    """A worker that a call depends on is no longer usable."""


@contextmanager
def connect(n_workers: int | None, scheduler: str | None, n_threads: int | None) -> Iterator[Any]:
    """Yield a client of `n_workers` new local workers, or of the `scheduler` address, or else None.

    `n_threads` is for each new worker. Unless it is positive, the workers divide the cores among them.
    """
    if n_workers is None and scheduler is None:
        yield None
        return
    if n_workers is not None and scheduler is not None:
        raise InputError("--workers and --scheduler are mutually exclusive.")
    if n_workers is not None and n_workers < 1:
        raise InputError(f"--workers must be at least 1; got {n_workers}.")
    try:
        from distributed import Client
    except ImportError:
        raise make_missing_extra_error("A cluster", "cluster") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        cluster = stack.enter_context(_start_local_cluster(n_workers, n_threads)) if n_workers else scheduler
        try:
            client = Client(
                cluster,
                timeout=_CONNECT_TIMEOUT_SECONDS,
                set_as_default=False,
                direct_to_workers=bool(n_workers),
            )
        except (OSError, ValueError) as error:
            raise ClusterError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
        yield stack.enter_context(client)


def _start_local_cluster(n_workers: int, n_threads: int | None) -> Any:
    from distributed import LocalCluster

    if n_threads is None or n_threads <= 0:
        n_threads = max(resolve_thread_count(n_threads) // n_workers, 1)
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=n_threads,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


def _query_scheduler(client: Any, handler_name: str, **arguments: object) -> Any:
    try:
        handler = getattr(client.scheduler, handler_name)
        return client.sync(handler, callback_timeout=_SCHEDULER_TIMEOUT_SECONDS, **arguments)
    except Exception as error:
        raise ClusterError("The cluster's scheduler no longer responds.") from error


def list_running_workers(client: Any) -> list[str]:
    """Return the sorted addresses of the workers that accept tasks, so not paused or retiring ones."""
    return sorted(_query_scheduler(client, "ncores_running"))


def check_loss_count(n_losses: int, n_actors: int) -> None:
    """Raise if workers were lost so often, with no progress in between, that another retry is futile."""
    if n_losses > MAX_LOSSES_PER_ACTOR * n_actors:
        raise ClusterError(
            f"Repeated worker failures: {n_losses} were lost during one step. If they run out of memory, "
            "increase their memory, or lower the memory limit."
        )


def wait_for_result(future: Any, has_lost_worker: Callable[[], bool]) -> Any:
    """Return the result of a task or an actor call. Raise WorkerLostError once `has_lost_worker()` is true.

    Dask never completes some futures whose worker has died, so this polls.
    """
    while not future.done():
        try:
            return future.result(timeout=_POLL_SECONDS)
        except Exception:
            if not future.done() and has_lost_worker():
                raise WorkerLostError("A worker was lost.") from None
    try:
        return future.result()
    except InputError:
        raise
    except ImportError as error:
        raise ClusterError(f"Every worker needs this release of Clearwood installed: {error}") from None
    except Exception as error:
        deadline = time.monotonic() + _LOSS_DETECTION_SECONDS
        while not has_lost_worker():
            if time.monotonic() > deadline:
                raise
            time.sleep(_FAST_POLL_SECONDS)
        raise WorkerLostError("A worker was lost.") from error


@dataclass(frozen=True)
class RemoteActor[Instance]:
    """A reference to an object on one worker. It can be pickled, and used from other workers."""

    address: str
    key: str
    handle: Any  # a distributed.Actor

    def submit[**Parameters](
        self,
        method: Callable[Concatenate[Instance, Parameters], object],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Any:
        """Start a call of `method` on the object, and return a future for `wait_for_result`."""
        try:
            return getattr(self.handle, method.__name__)(*args, **kwargs)
        except RuntimeError as error:  # Dask already knows that the worker is gone.
            future: Future[Any] = Future()
            future.set_exception(error)
            return future


def find_lost_actors(client: Any, actors: Iterable[RemoteActor[Any]]) -> set[str]:
    """Return the keys of the `actors` that no longer exist. A restarted worker may have the old address."""
    addresses_by_key = _query_scheduler(client, "who_has", keys=[actor.key for actor in actors])
    return {key for key, addresses in addresses_by_key.items() if not addresses}


def wait_for_call(future: Any, client: Any, actors: Collection[RemoteActor[Any]]) -> Any:
    """Return the result of an actor call. Raise WorkerLostError if one of `actors` is lost first."""
    return wait_for_result(future, lambda: bool(find_lost_actors(client, actors)))


def _run_keep_alive_task() -> None:
    """Run until released. The scheduler counts a running task as activity, but not an actor call."""
    from distributed import get_worker, secede
    from distributed.worker import WORKER_ANY_RUNNING, thread_state

    worker = get_worker()
    task = worker.state.tasks[thread_state.key]
    secede()  # This frees the thread's slot, and excludes the worker from adaptive downscaling.
    while task.state in ("executing", "long-running") and worker.status in WORKER_ANY_RUNNING:
        time.sleep(_FAST_POLL_SECONDS)


class ClusterSession:
    """The actors of one job. While it is open, the cluster is not idle and keeps the actors' workers.

    Dask releases everything if the client dies.
    """

    def __init__(self, client: Any) -> None:
        self.client = client
        self._job_keep_alive: Any = None
        # By actor key: the worker's address, and the futures that keep the actor and its worker alive.
        self._addresses: dict[str, str] = {}
        self._futures: dict[str, list[Any]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for key in list(self._futures):
            self.release_actor(key)
        if self._job_keep_alive is not None:
            self._job_keep_alive.release()

    def wait_for_workers(self) -> list[str]:
        """Return the addresses of the running workers, once there is at least one."""
        import dask

        configured_timeout = dask.config.get(_WORKER_TIMEOUT_SETTING, None)
        timeout_seconds = dask.utils.parse_timedelta(configured_timeout or _DEFAULT_WORKER_TIMEOUT_SECONDS)
        deadline = time.monotonic() + timeout_seconds
        while True:
            # A task that any worker may run makes an adaptive cluster scale up from zero.
            if self._job_keep_alive is None or self._job_keep_alive.done():
                self._job_keep_alive = self.client.submit(_run_keep_alive_task, pure=False)
            if addresses := list_running_workers(self.client):
                return addresses
            if time.monotonic() > deadline and (configured_timeout or not self._has_pending_workers()):
                raise ClusterError(
                    f"The cluster has had no running worker for {timeout_seconds:g} seconds: it has none, or "
                    f"all are paused. To wait longer, set {_WORKER_TIMEOUT_SETTING} in Dask's configuration."
                )
            time.sleep(_POLL_SECONDS)

    def _has_pending_workers(self) -> bool:
        """Return True if the client's cluster manager awaits workers, as from a job queue."""
        cluster = self.client.cluster
        return cluster is not None and bool(cluster.requested - cluster.observed)

    def start_actors[Instance](
        self, cls: type[Instance], factories: Mapping[int, Callable[[], Instance]]
    ) -> dict[int, RemoteActor[Instance]]:
        """Call each of `factories` on a worker with the fewest actors. Return the actors by the same index.

        An actor whose worker pauses or dies before it has started is moved to another worker.
        """
        actors: dict[int, RemoteActor[Instance]] = {}
        n_losses = 0
        while pending_indices := [index for index in factories if index not in actors]:
            check_loss_count(n_losses, len(factories))
            addresses = self.wait_for_workers()
            futures = {index: self._submit_actor(factories[index], addresses) for index in pending_indices}
            for index, future in futures.items():
                try:
                    actors[index] = self._wait_for_actor(cls, future)
                except WorkerLostError:
                    self.release_actor(future.key)
                    n_losses += 1
        return actors

    def _submit_actor(self, factory: Callable[[], object], addresses: list[str]) -> Any:
        actor_counts = Counter(self._addresses.values())
        address = min(addresses, key=actor_counts.__getitem__)
        submit = partial(self.client.submit, workers=[address], pure=False)
        keep_alive = submit(_run_keep_alive_task)
        future = submit(factory, actor=True)
        self._addresses[future.key] = address
        self._futures[future.key] = [future, keep_alive]
        return future

    def _wait_for_actor[Instance](self, cls: type[Instance], future: Any) -> RemoteActor[Instance]:
        from distributed import Actor

        address = self._addresses[future.key]
        wait_for_result(future, lambda: address not in list_running_workers(self.client))
        with self.client.as_current():  # Otherwise the handle would use the default client.
            return RemoteActor(address, future.key, Actor(cls, address, future.key))

    def release_actor(self, key: str) -> None:
        """Destroy the actor with this `key`, and stop keeping its worker alive."""
        del self._addresses[key]
        # Unlike `release`, this does not depend on handles that a traceback still references.
        with suppress(Exception):  # The scheduler may be gone.
            self.client.cancel(self._futures.pop(key))
