"""A fit on worker processes, bound to 127.0.0.1, gives the in-memory tree."""

import os
import signal
from dataclasses import replace
from itertools import count
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import psutil
import pytest
from helpers import SETTINGS, WEIGHTS, fit_tree_json, make_random_table
from out_of_core import SMALL_BLOCK_SIZES, fit_out_of_core_json, interrupt_before_write
from size_overrides import fit_json_with_overrides
from sklearn.base import clone
from value_distributions import make_difficult_table

import clearwood as cw
from clearwood.exceptions import Terminated
from clearwood.learners.batch.out_of_core.cluster import DaskShardPool
from clearwood.learners.batch.out_of_core.shard import Shard
from clearwood.learners.batch.placement import SizeOverrides
from clearwood.utils import cluster

pytestmark = [
    pytest.mark.filterwarnings("ignore::clearwood.DataNotice"),
    pytest.mark.xdist_group("cluster"),
    pytest.mark.slow,
]


@pytest.fixture(scope="module")
def client():
    with cluster.connect(3, None, 1) as client:
        yield client


@pytest.fixture
def disposable_client():
    """A cluster whose workers one test may kill. Dask does not always restart them."""
    with cluster.connect(3, None, 1) as client:
        yield client


@pytest.fixture(scope="module")
def table():
    X, y = make_random_table(3000, n_classes=3)
    return X.with_columns(y=y, w=WEIGHTS["integer"](len(y)), relative=WEIGHTS["relative"](len(y)))


@pytest.fixture
def path(table, tmp_path):
    table.drop("relative").write_parquet(tmp_path / "table.parquet", row_group_size=350)
    return tmp_path / "table.parquet"


def restrict_workers(patch, client, n_workers):
    addresses = cluster.list_running_workers(client)[:n_workers]
    patch.setattr(cluster, "list_running_workers", lambda _: addresses)


def list_worker_scratch_directories(client):
    paths_by_worker = client.run(
        lambda dask_worker: list(Path(dask_worker.local_directory).glob("clearwood*"))
    )
    return [path for paths in paths_by_worker.values() for path in paths]


@pytest.mark.parametrize("n_workers", [1, 2, 3])
@pytest.mark.parametrize("algorithm", ["sprint", "histogram"])
def test_tree_matches_in_memory_fit(client, algorithm, n_workers, path, monkeypatch):
    restrict_workers(monkeypatch, client, n_workers)
    actual = fit_out_of_core_json(path, "y", "w", client=client, algorithm=algorithm)
    assert actual == fit_tree_json(path, "y", "w")
    assert not list_worker_scratch_directories(client)


@pytest.mark.parametrize("seed", range(6))
def test_histograms_of_difficult_columns_match_sprint(client, seed, monkeypatch):
    """The small windows make the shards cut their entries at different positions."""
    restrict_workers(monkeypatch, client, 1 + seed % 3)
    X, y = make_difficult_table(1500, 2 + seed % 2, seed)
    overrides = SizeOverrides(replace(SMALL_BLOCK_SIZES, histogram_bytes=12_000), batch_bytes=2000)
    settings = {"pruning": "none", "max_depth": 3}
    actual = fit_json_with_overrides(overrides, X, y, client=client, algorithm="histogram", **settings)
    assert actual == fit_tree_json(X, y, algorithm="sprint", **settings)


@pytest.mark.parametrize("name", ["unpruned", "published", "cost_sensitive"])
def test_csv_with_other_settings_matches_in_memory_fit(client, name, table, tmp_path):
    for index, partition in enumerate(table.drop("w").iter_slices(800)):
        partition.write_csv(tmp_path / f"{index}.csv")
    settings = {"max_depth": 6, **SETTINGS[name]}
    assert fit_tree_json(tmp_path, "y", "relative", client=client, **settings) == fit_tree_json(
        tmp_path, "y", "relative", **settings
    )


def test_pandas_and_dask_frames_match_in_memory_fit(client, table):
    frame = table.drop("big", "relative", "flag").to_pandas()
    expected = fit_tree_json(frame, "y", "w")
    dask_frame = dd.from_pandas(frame, npartitions=5)
    tree = clone(cw.TreeClassifier(client=client)).fit(client.persist(dask_frame), "y", "w")
    assert tree.export("json") == expected
    assert (
        fit_tree_json(dask_frame.drop(columns=["y", "w"]), dask_frame["y"], dask_frame["w"], client=client)
        == expected
    )
    assert fit_tree_json(dask_frame, "y", "w") == fit_tree_json(frame, "y", "w", client=client) == expected
    assert tree.predict(dask_frame).tolist() == tree.predict(frame).tolist()


def test_more_workers_than_rows_matches_in_memory_fit(client):
    assert fit_tree_json([[1.0], [2.0]], [0, 1], client=client, pruning="none") == fit_tree_json(
        [[1.0], [2.0]], [0, 1], pruning="none"
    )


def test_prediction_preserves_row_order(client, table, path, cli):
    tree = cw.TreeClassifier().fit(path, "y", "w")
    expected = tree.predict_proba(table)
    np.testing.assert_array_equal(tree.set_params(client=client).predict_proba(path), expected)
    tree.save("m.cw")
    on_cluster = cli("predict", "m.cw", path, "--keep", "shop", "--scheduler", client.scheduler.address)
    assert on_cluster.out == cli("predict", "m.cw", path, "--keep", "shop").out


def test_input_errors_propagate_unchanged(client, path):
    with pytest.raises(cw.InputError, match="Did you mean 'y'"):
        cw.TreeClassifier(client=client).fit(path, "yy")
    with pytest.raises(cw.InputError, match="too small"):
        cw.TreeClassifier(client=client, memory_limit="50MB").fit(path, "y")
    assert not list_worker_scratch_directories(client)


def test_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    listening = {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert listening == {"127.0.0.1"}


def kill_worker_during_call(patch, client, method, occurrence, shard, n_kills=1):
    """Kill the worker of `shard` before `n_kills` calls of `method`, from the call number `occurrence`."""
    submit_call = DaskShardPool.submit_call
    call_counter = count(1)

    def intercept_call(pool, index, call):
        is_match = call.method is method and index == shard
        if is_match and occurrence <= next(call_counter) < occurrence + n_kills:
            address = pool.actors[shard].address
            os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)
        return submit_call(pool, index, call)

    patch.setattr(DaskShardPool, "submit_call", intercept_call)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
@pytest.mark.parametrize(
    ("algorithm", "method", "occurrence", "shard"),
    [
        ("sprint", Shard.encode_rows, 1, 0),
        ("sprint", Shard.sort_runs, 1, 1),
        ("sprint", Shard.descend, 3, 2),
        ("histogram", Shard.select_pruning_params, 1, 0),
        ("histogram", Shard.count_batch, 4, 1),
        ("histogram", Shard.collect_entries, 3, 2),
    ],
)
def test_shard_of_killed_worker_is_rebuilt(
    disposable_client, algorithm, method, occurrence, shard, path, monkeypatch
):
    kill_worker_during_call(monkeypatch, disposable_client, method, occurrence, shard)
    with pytest.warns(cw.DataNotice, match="being rebuilt"):
        actual = fit_tree_json(path, "y", "w", client=disposable_client, algorithm=algorithm)
    assert actual == fit_tree_json(path, "y", "w")


@pytest.mark.skipif(os.name != "posix", reason="sends SIGKILL")
def test_repeated_worker_losses_raise(disposable_client, path, monkeypatch):
    monkeypatch.setattr(cluster, "MAX_LOSSES_PER_ACTOR", 0.4)
    kill_worker_during_call(monkeypatch, disposable_client, Shard.scan_rows, 1, 0, n_kills=9)
    with pytest.raises(cw.InputError, match="worker failures"):
        fit_tree_json(path, "y", "w", client=disposable_client)


@pytest.mark.parametrize("algorithm", ["sprint", "histogram"])
def test_killed_driver_resumes(client, algorithm, path, tmp_path):
    with interrupt_before_write("splits.3", Terminated):
        fit_tree_json(path, "y", "w", client=client, work_dir=tmp_path, algorithm=algorithm)
    with pytest.warns(cw.DataNotice, match="had finished 3 levels"):
        assert fit_tree_json(
            path, "y", "w", client=client, work_dir=tmp_path, algorithm=algorithm
        ) == fit_tree_json(path, "y", "w")


def test_command_starts_local_workers(cli, path):
    assert cli("train", path, "--target", "y", "--weight", "w", "-o", "m.cw", "--workers", 2).code == 0
    assert cw.load("m.cw").export("json") == fit_tree_json(path, "y", "w")
    assert (
        "standard input"
        in cli("train", "-", "--target", "y", "-o", "m.cw", "--workers", 1, stdin=b"x,y\n1,a\n").err
    )
