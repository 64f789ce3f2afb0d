"""Fits and predictions complete on clusters whose workers pause, die, or scale with the load."""

import os
import signal
import time
from contextlib import contextmanager

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.core import Status
from helpers import fit_tree_json, make_random_table

import clearwood as cw
from clearwood.learners.batch.out_of_core.cluster import DaskShardPool
from clearwood.learners.batch.out_of_core.shard import Shard
from clearwood.prediction.cluster import PredictionActor
from clearwood.utils import cluster
from clearwood.utils.cluster import ClusterSession, RemoteActor, list_running_workers

pytestmark = [
    pytest.mark.filterwarnings("ignore::clearwood.DataNotice"),
    pytest.mark.xdist_group("cluster"),
    pytest.mark.slow,
]

X, Y = make_random_table(1200)
SETTINGS = {"pruning": "none", "max_depth": 3}


@pytest.fixture
def path(tmp_path):
    X.with_columns(y=Y).write_parquet(tmp_path / "table.parquet", row_group_size=100)
    return tmp_path / "table.parquet"


@contextmanager
def start_cluster(n_workers, processes=False):
    """Yield a client. By default the workers are threads, which start much faster than processes."""
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            processes=processes,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
        ) as local_cluster,
        Client(local_cluster, set_as_default=False) as client,
    ):
        yield client


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def pause_worker(client, address):
    def set_paused(dask_worker):
        dask_worker.status = Status.paused

    client.run(set_paused, workers=[address])
    wait_until(lambda: address not in list_running_workers(client))


def run_during_fit(patch, action):
    """Call `action` once, when a fit first moves rows to the next level."""
    submit_call = DaskShardPool.submit_call
    pending_actions = [action]

    def intercept_call(pool, index, call):
        if call.method is Shard.descend_records and pending_actions:
            pending_actions.pop()()
        return submit_call(pool, index, call)

    patch.setattr(DaskShardPool, "submit_call", intercept_call)


def check_fit_and_predict(client, path):
    tree = cw.TreeClassifier(client=client, **SETTINGS).fit(path, "y")
    assert tree.export("json") == fit_tree_json(path, "y", **SETTINGS)
    np.testing.assert_array_equal(tree.predict_proba(path), tree.predict_proba(X))


def test_paused_worker_is_skipped(path):
    with start_cluster(2) as client:
        pause_worker(client, list_running_workers(client)[0])
        check_fit_and_predict(client, path)


def test_worker_that_pauses_before_its_actor_starts_is_replaced(path, monkeypatch):
    wait_for_workers = ClusterSession.wait_for_workers
    address_lists = []

    def list_workers_then_pause(session):
        address_lists.append(wait_for_workers(session))
        if len(address_lists) == 2:  # The first call only counts the workers.
            pause_worker(session.client, address_lists[-1][0])
        return address_lists[-1]

    monkeypatch.setattr(ClusterSession, "wait_for_workers", list_workers_then_pause)
    with start_cluster(2) as client:
        check_fit_and_predict(client, path)


def test_worker_that_pauses_during_fit_continues(path, monkeypatch):
    with start_cluster(2) as client:
        run_during_fit(monkeypatch, lambda: pause_worker(client, list_running_workers(client)[0]))
        check_fit_and_predict(client, path)


def test_dask_frame_is_read_despite_paused_or_closed_workers():
    frame = X.select("real", "steps", y=Y).to_pandas()
    dask_frame = dd.from_pandas(frame, npartitions=3)
    expected = fit_tree_json(frame, "y", **SETTINGS)
    with start_cluster(2) as client:
        workers = list(client.cluster.workers.values())
        pause_worker(client, workers[0].address)
        assert fit_tree_json(dask_frame, "y", client=client, **SETTINGS) == expected
    assert all(worker.status == Status.closed for worker in workers)
    assert fit_tree_json(dask_frame, "y", **SETTINGS) == expected


def test_fit_raises_if_all_workers_stay_paused(path):
    with start_cluster(1) as client, dask.config.set({"distributed.scheduler.no-workers-timeout": "1s"}):
        pause_worker(client, list_running_workers(client)[0])
        with pytest.raises(cw.InputError, match="no running worker for 1 seconds"):
            fit_tree_json(path, "y", client=client)


def test_scheduler_is_idle_only_after_fit(path, monkeypatch):
    def is_idle():
        # The first check after any task transition only resets the scheduler's idle timer.
        return client.run_on_scheduler(
            lambda dask_scheduler: any([dask_scheduler.check_idle() for _ in range(2)])  # noqa: C419
        )

    idle_states = []
    run_during_fit(monkeypatch, lambda: idle_states.append(is_idle()))
    with start_cluster(2) as client:
        check_fit_and_predict(client, path)
        assert idle_states == [False]
        wait_until(is_idle)
        wait_until(
            lambda: not any(worker.state.all_running_tasks for worker in client.cluster.workers.values())
        )


def test_failed_fit_leaves_no_tasks(path):
    with start_cluster(2) as client:
        # The traceback stays referenced, as it does in a notebook.
        with pytest.raises(cw.InputError, match="too small") as error_info:
            fit_tree_json(path, "y", client=client, memory_limit="1MB")
        wait_until(lambda: not client.cluster.scheduler.tasks)
        assert error_info.tb


def test_adaptive_scaling_keeps_workers_during_fit(path, monkeypatch):
    worker_counts = []

    def adapt_and_count_workers():
        adaptive = client.cluster.adapt(minimum=0, maximum=2, interval="20ms", wait_count=1)
        client.sync(adaptive.adapt)
        worker_counts.append(len(client.cluster.plan))

    run_during_fit(monkeypatch, adapt_and_count_workers)
    with start_cluster(2) as client:
        assert fit_tree_json(path, "y", client=client, **SETTINGS) == fit_tree_json(path, "y", **SETTINGS)
        assert worker_counts == [2]
        wait_until(lambda: not list_running_workers(client))


def test_adaptive_cluster_scales_up_from_zero(path):
    with start_cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=2, interval="50ms")
        tree = cw.TreeClassifier(client=client, **SETTINGS).fit(path, "y")
        assert tree.export("json") == fit_tree_json(path, "y", **SETTINGS)
        wait_until(lambda: not client.cluster.observed)
        np.testing.assert_array_equal(tree.predict_proba(path), tree.predict_proba(X))


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
@pytest.mark.parametrize("n_workers", [1, 2])
def test_predict_survives_killed_worker(n_workers, path, monkeypatch):
    submit = RemoteActor.submit
    methods = []

    def kill_at_fifth_call(actor, method):
        methods.append(method)
        if methods.count(PredictionActor.compute_next) == 5:
            os.kill(client.run(os.getpid, workers=[actor.address])[actor.address], signal.SIGKILL)
        return submit(actor, method)

    tree = cw.TreeClassifier(**SETTINGS).fit(path, "y")
    monkeypatch.setattr(RemoteActor, "submit", kill_at_fifth_call)
    with cluster.connect(n_workers, None, 1) as client, pytest.warns(cw.DataNotice, match="Lost the worker"):
        probabilities = tree.set_params(client=client).predict_proba(path)
    np.testing.assert_array_equal(probabilities, tree.predict_proba(X))
