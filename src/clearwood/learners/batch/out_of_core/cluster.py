"""Shards as Dask actors, one on each worker.

The driver logs the calls that build a shard's state. When a worker dies, its shard restarts on another
worker, and the log is replayed to that shard alone.
"""

import pickle
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Concatenate

from clearwood.io.dataset import Dataset
from clearwood.learners.batch.out_of_core.budget import MemoryBudget
from clearwood.learners.batch.out_of_core.pool import ShardCall, ShardPool, bind_call
from clearwood.learners.batch.out_of_core.shard import Shard
from clearwood.learners.batch.out_of_core.workspace import Workspace
from clearwood.utils.cluster import (
    ClusterError,
    ClusterSession,
    RemoteActor,
    WorkerLostError,
    check_loss_count,
    find_lost_actors,
    wait_for_call,
)
from clearwood.utils.progress import Progress
from clearwood.utils.scratch import ScratchStore
from clearwood.utils.threads import Threads
from clearwood.utils.version import __version__

_CLOSE_TIMEOUT_SECONDS = 2
# By run id and shard index. A call to a shard in the same process bypasses Dask.
_LOCAL_SHARDS: weakref.WeakValueDictionary[tuple[str, int], Shard] = weakref.WeakValueDictionary()

# Runs on a worker, and receives Dask's memory limit for that worker.
type BudgetMeasurer = Callable[[int | None], MemoryBudget]


@dataclass(frozen=True)
class WorkerInfo:
    budget: MemoryBudget
    n_threads: int
    version: str


class _DaskPeerClient:
    """Implements `PeerClient` with actor calls from `worker`."""

    def __init__(self, run_id: str, worker: Any) -> None:
        self._run_id = run_id
        self._worker = worker
        self._actors: dict[int, RemoteActor[ShardActor]] = {}

    def update_actors(self, actors: dict[int, RemoteActor[ShardActor]]) -> None:
        self._actors = actors

    def call[**Parameters, Result](
        self,
        index: int,
        method: Callable[Concatenate[Shard, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        call = bind_call(method, *args, **kwargs)
        if shard := _LOCAL_SHARDS.get((self._run_id, index)):
            return call.run(shard)
        actor = self._actors[index]
        future = actor.submit(ShardActor.run_peer_call, pickle.dumps(call))
        return pickle.loads(wait_for_call(future, self._worker.client, [actor]))


class ShardActor:
    """Arguments and results travel as bytes, which Dask neither searches for futures nor converts."""

    def __init__(self, shard: Shard, peers: _DaskPeerClient, resources: ExitStack) -> None:
        self._shard = shard
        self._peers = peers
        # This also runs if the driver dies and Dask drops the actor.
        self._release_resources = weakref.finalize(self, resources.close)

    @classmethod
    def create(cls, run_id: str, index: int, n_shards: int, pickled_dataset: bytes) -> ShardActor:
        """Return the actor of shard `index`, with a scratch directory on the current worker."""
        from distributed import get_worker

        worker = get_worker()
        dataset = pickle.loads(pickled_dataset)
        resources = ExitStack()
        directory = Path(tempfile.mkdtemp(prefix="clearwood-", dir=worker.local_directory))
        resources.callback(shutil.rmtree, directory, ignore_errors=True)
        threads = resources.enter_context(Threads(worker.state.nthreads))
        peers = _DaskPeerClient(run_id, worker)
        workspace = Workspace.from_directory(directory)
        shard = Shard(dataset, workspace, threads, Progress(), index=index, n_shards=n_shards, peers=peers)
        _LOCAL_SHARDS[run_id, index] = shard
        return cls(shard, peers, resources)

    def describe_worker(self, measure_budget: BudgetMeasurer) -> WorkerInfo:
        from distributed import get_worker

        worker = get_worker()
        budget = measure_budget(worker.memory_manager.memory_limit)
        return WorkerInfo(budget, worker.state.nthreads, __version__)

    def update_peers(self, pickled_actors: bytes) -> None:
        self._peers.update_actors(pickle.loads(pickled_actors))

    def run_call(self, pickled_call: bytes) -> bytes:
        return pickle.dumps(pickle.loads(pickled_call).run(self._shard), protocol=5)

    async def run_peer_call(self, pickled_call: bytes) -> bytes:
        """This runs on the event loop, because the actor's thread may be waiting for the calling peer."""
        return self.run_call(pickled_call)

    async def close(self) -> None:
        self._release_resources()


class DaskShardPool(ShardPool):
    def __init__(
        self,
        session: ClusterSession,
        pickled_dataset: bytes,
        size: int,
        call_log: ScratchStore,
        progress: Progress,
    ) -> None:
        self.size = size
        self.actors: dict[int, RemoteActor[ShardActor]] = {}
        self._session = session
        self._pickled_dataset = pickled_dataset
        self._call_log = call_log
        self._progress = progress
        self._run_id = secrets.token_hex(8)
        self._n_logged_calls = 0
        self._replay_positions: dict[int, int] = {}  # by shard: the number of logged calls that it has run

    def close(self) -> None:
        for actor in self.actors.values():
            with suppress(Exception):  # Dask removes a dead worker's directory.
                actor.submit(ShardActor.close).result(timeout=_CLOSE_TIMEOUT_SECONDS)
        self.actors.clear()

    def measure_workers(self, measure_budget: BudgetMeasurer) -> tuple[MemoryBudget, int]:
        """Return the smallest memory budget and the largest thread count of any worker."""

        def describe_workers() -> list[WorkerInfo]:
            actors = self.actors.values()
            futures = [actor.submit(ShardActor.describe_worker, measure_budget) for actor in actors]
            return [self._wait_for_call(future) for future in futures]

        workers = self._retry_after_losses(describe_workers)
        if any(worker.version != __version__ for worker in workers):
            raise ClusterError(f"Every worker needs this release of Clearwood, {__version__}.")
        budget = min((worker.budget for worker in workers), key=lambda budget: budget.working_bytes)
        return budget, max(worker.n_threads for worker in workers)

    def run_each[Result](self, calls: Sequence[ShardCall[Result]]) -> list[Result]:
        # By actor key, so that a rebuilt shard repeats the call and a surviving one does not.
        results: dict[str, Result] = {}

        def run_pending_calls() -> list[Result]:
            actors = [self.actors[index] for index in range(len(calls))]
            futures = {
                index: self.submit_call(index, calls[index])
                for index, actor in enumerate(actors)
                if actor.key not in results
            }
            failure = None
            # Wait for all, because a surviving shard must finish a call before it receives it again.
            for index, future in futures.items():
                actor = actors[index]
                try:
                    results[actor.key] = pickle.loads(wait_for_call(future, self._session.client, [actor]))
                except (OSError, ValueError, RuntimeError) as error:
                    if not find_lost_actors(self._session.client, self.actors.values()):
                        raise
                    failure = error
            if failure:
                raise WorkerLostError from failure
            return [results[actor.key] for actor in actors]

        return self._retry_after_losses(run_pending_calls)

    def run_replayable[Result](self, call: ShardCall[Result]) -> list[Result]:
        results = self.run_on_all(call)
        self._call_log.put(f"call.{self._n_logged_calls}", call)
        self._n_logged_calls += 1
        self._replay_positions = dict.fromkeys(self.actors, self._n_logged_calls)
        return results

    def submit_call(self, index: int, call: ShardCall[Any]) -> Any:
        """Start `call` on shard `index`, and return a future of the pickled result."""
        return self.actors[index].submit(ShardActor.run_call, pickle.dumps(call, protocol=5))

    def _wait_for_call(self, future: Any) -> Any:
        return wait_for_call(future, self._session.client, self.actors.values())

    def _retry_after_losses[Result](self, action: Callable[[], Result]) -> Result:
        n_losses = 0
        while True:
            try:
                self._start_missing_shards()
                self._replay_log()
                return action()
            except WorkerLostError:
                n_losses += 1
                check_loss_count(n_losses, self.size)
                self._remove_lost_shards()

    def _remove_lost_shards(self) -> None:
        lost_keys = find_lost_actors(self._session.client, self.actors.values())
        lost_actors = {index: actor for index, actor in self.actors.items() if actor.key in lost_keys}
        for index, actor in lost_actors.items():
            self._session.release_actor(actor.key)
            del self.actors[index]
            del self._replay_positions[index]
        for address in sorted({actor.address for actor in lost_actors.values()}):
            self._progress.warn(f"Lost the worker at {address}. Its shard is being rebuilt.")

    def _start_missing_shards(self) -> None:
        factories = {
            index: partial(ShardActor.create, self._run_id, index, self.size, self._pickled_dataset)
            for index in range(self.size)
            if index not in self.actors
        }
        if not factories:
            return
        self.actors |= self._session.start_actors(ShardActor, factories)
        self._replay_positions |= dict.fromkeys(factories, 0)
        pickled_actors = pickle.dumps(self.actors)
        futures = [actor.submit(ShardActor.update_peers, pickled_actors) for actor in self.actors.values()]
        for future in futures:
            self._wait_for_call(future)

    def _replay_log(self) -> None:
        for position in range(min(self._replay_positions.values()), self._n_logged_calls):
            call = self._call_log.get(f"call.{position}")
            futures = {
                index: self.submit_call(index, call)
                for index, shard_position in self._replay_positions.items()
                if shard_position == position
            }
            for index, future in futures.items():
                self._wait_for_call(future)
                self._replay_positions[index] += 1


@contextmanager
def open_dask_pool(
    client: Any, dataset: Dataset, n_shards: int | None, call_log: ScratchStore, progress: Progress
) -> Iterator[DaskShardPool]:
    """Yield a pool of `n_shards` shards of `dataset`, or of one for each running worker if that is None."""
    from distributed.protocol.pickle import dumps

    pickled_dataset = dumps(dataset.to_portable())
    with ClusterSession(client) as session:
        size = n_shards or len(session.wait_for_workers())
        pool = DaskShardPool(session, pickled_dataset, size, call_log, progress)
        try:
            yield pool
        finally:
            pool.close()
