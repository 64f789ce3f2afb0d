"""Prediction on a cluster. Workers read the source's units round-robin, and the driver merges the results."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from clearwood.io.table import ShardSelector
from clearwood.utils.cluster import (
    ClusterSession,
    RemoteActor,
    WorkerLostError,
    check_loss_count,
    wait_for_call,
)
from clearwood.utils.progress import CollectedProgress, Progress

type ShardPredictor[Result] = Callable[[ShardSelector, Progress], Iterator[Result]]


@dataclass(frozen=True)
class _BlockResult:
    block_index: int  # the index of the row group, partition or text block in the source
    value: Any


@dataclass(frozen=True)
class _EndOfShard:
    warnings: list[str]


class PredictionActor:
    """Runs on a worker, and computes the results of one shard in order."""

    def __init__(self, results: Iterator[Any], selector: ShardSelector, progress: CollectedProgress) -> None:
        self._results = results
        self._selector = selector
        self._progress = progress

    @classmethod
    def create(cls, pickled_predictor: bytes, index: int, n_shards: int, n_skipped: int) -> PredictionActor:
        """Return an actor for shard `index` that omits its first `n_skipped` results.

        It still computes them, so that its warnings and inferred types are those of an uninterrupted run.
        """
        selector = ShardSelector(index, n_shards)
        progress = CollectedProgress()
        results = pickle.loads(pickled_predictor)(selector, progress)
        return cls(islice(results, n_skipped, None), selector, progress)

    def compute_next(self) -> bytes:
        """Return a pickled `_BlockResult`, or `_EndOfShard` after the last."""
        value = next(self._results, None)
        if value is None:
            return pickle.dumps(_EndOfShard(self._progress.warnings))
        return pickle.dumps(_BlockResult(self._selector.block_index, value), protocol=5)


class _ShardReader:
    """Prefetches one result of each shard, and restarts a shard whose worker is lost."""

    def __init__(
        self, session: ClusterSession, pickled_predictor: bytes, n_shards: int, progress: Progress
    ) -> None:
        self._session = session
        self._pickled_predictor = pickled_predictor
        self._progress = progress
        self._result_counts = [0] * n_shards
        self._actors: dict[int, RemoteActor[PredictionActor]] = {}
        self._futures: dict[int, Any] = {}

    def start_shards(self, indices: list[int]) -> None:
        n_shards = len(self._result_counts)
        create_actor = partial(PredictionActor.create, self._pickled_predictor)
        factories = {
            index: partial(create_actor, index, n_shards, self._result_counts[index]) for index in indices
        }
        self._actors |= self._session.start_actors(PredictionActor, factories)
        for index in indices:
            self._prefetch_next(index)

    def _prefetch_next(self, index: int) -> None:
        self._futures[index] = self._actors[index].submit(PredictionActor.compute_next)

    def fetch_next(self, index: int) -> _BlockResult | _EndOfShard:
        """Wait for the next response of shard `index`, and prefetch the one after it."""
        n_losses = 0
        while True:
            actor = self._actors[index]
            try:
                response = pickle.loads(wait_for_call(self._futures[index], self._session.client, [actor]))
                break
            except WorkerLostError:
                n_losses += 1
                check_loss_count(n_losses, n_actors=1)
                self._progress.warn(f"Lost the worker at {actor.address}. Another is predicting its rows.")
                self._session.release_actor(actor.key)
                self.start_shards([index])
        if isinstance(response, _BlockResult):
            self._result_counts[index] += 1
            self._prefetch_next(index)
        return response


def iter_cluster_predictions[Result](
    predictor: ShardPredictor[Result], client: Any, progress: Progress
) -> Iterator[Result]:
    """Run `predictor` for one shard on each worker of `client`, and yield its results in source order."""
    with ClusterSession(client) as session:
        n_shards = len(session.wait_for_workers())
        reader = _ShardReader(session, pickle.dumps(predictor), n_shards, progress)
        reader.start_shards(list(range(n_shards)))
        next_results: dict[int, _BlockResult] = {}
        warnings: list[str] = []

        def advance_shard(index: int) -> None:
            response = reader.fetch_next(index)
            if isinstance(response, _BlockResult):
                next_results[index] = response
            else:
                warnings.extend(response.warnings)

        for index in range(n_shards):
            advance_shard(index)
        while next_results:
            index = min(next_results, key=lambda index: next_results[index].block_index)
            yield next_results.pop(index).value
            advance_shard(index)
    for warning in dict.fromkeys(warnings):
        progress.warn(warning if n_shards == 1 else f"On one worker: {warning}")
