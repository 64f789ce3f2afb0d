"""The column distributions that a model stores in training."""

import math
import pickle

import numpy as np
import polars as pl
import pytest
from helpers import WEIGHTS, fit_unpruned, make_random_table
from hypothesis import given
from hypothesis import strategies as st
from out_of_core import fit_in_small_blocks

import clearwood as cw
from clearwood.data.bin_counts import BinCounter
from clearwood.data.schema import Column, Schema
from clearwood.data.table import NO_WEIGHTS, EncodedTable, TrainingData
from clearwood.io.dataset import open_dataset
from clearwood.io.scanning import load_training_data
from clearwood.learners.drift_reference import compute_drift_reference
from clearwood.serialization.container import read_container, write_container
from clearwood.serialization.drift_reference import serialize_drift_reference
from clearwood.utils import cluster
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
NUMBER_SCHEMA = Schema((Column("x", "number"),), Column("y", "category", (0, 1)))
PARAMS = {"criterion": "gini", "pruning": "none", "max_depth": 7}


def serialize_reference(model):
    return serialize_drift_reference(model.drift_reference)


def count_by_loop(values, edges, weights):
    counts = [0] * (len(edges) + 2)
    for value, weight in zip(values.tolist(), weights, strict=True):
        is_missing = value is None or math.isnan(value)
        counts[0 if is_missing else 1 + sum(float(value) > edge for edge in edges)] += weight
    return counts


def compute_distribution(values):
    data = TrainingData(
        EncodedTable(NUMBER_SCHEMA, len(values), {0: values}), np.zeros(len(values), np.uint16)
    )
    return compute_drift_reference(NUMBER_SCHEMA, [0], data, Threads(1))[0]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u8", "i4", "i2", "u1", "?"])
@pytest.mark.parametrize("weight_dtype", [None, np.int64, np.float64])
def test_bin_counts_equal_a_loop(dtype, weight_dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(0 if dtype[0] == "u" else -20, 20, 1400).astype(dtype)[::2]
    is_null = rng.random(700) < 0.1
    values = np.where(is_null, np.nan, values) if dtype[0] == "f" else np.ma.MaskedArray(values, is_null)
    weights = rng.integers(1, 5, 700).astype(weight_dtype) if weight_dtype else NO_WEIGHTS
    edges = np.array([-7.5, 0, 3, 3.5, 1e30])
    counts = BinCounter(NUMBER_SCHEMA, {0: edges}).count_rows(
        EncodedTable(NUMBER_SCHEMA, 700, {0: values}), weights
    )
    assert counts.tolist() == count_by_loop(values, edges, weights if weight_dtype else [1] * 700)


@given(st.lists(st.floats(), min_size=1, max_size=40))
def test_any_floats_give_a_valid_distribution(numbers):
    values = np.array(numbers)
    distribution = compute_distribution(values)
    assert distribution.is_valid(NUMBER_SCHEMA.columns[0])
    assert distribution.counts.tolist() == count_by_loop(values, distribution.edges, [1] * len(values))


def test_edges_are_round_numbers_near_the_deciles():
    values = np.random.default_rng(0).lognormal(10, 1, 50_000)
    distribution = compute_distribution(values)
    assert distribution.counts[1:] / 50_000 == pytest.approx([0.1] * 10, abs=0.03)
    assert (distribution.edges % 10 == 0).all()
    assert not np.isin(distribution.edges, values).any()


@pytest.mark.parametrize(("values", "expected"), [([0, 1, 1, 2], [0.5, 1.5]), ([7, 7], [6.5, 7.5])])
def test_few_values_have_a_bin_each(values, expected):
    assert compute_distribution(np.array(values * 500)).edges.tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("weight_name", WEIGHTS)
def test_reference_is_invariant_to_row_order_backend_and_input_form(weight_name, tmp_path):
    X, y = make_random_table(5000)
    weights = WEIGHTS[weight_name](5000)
    model = cw.TreeClassifier(**PARAMS).fit(X, y, weights).model_
    expected = serialize_reference(model)
    order = np.random.default_rng(0).permutation(5000)
    shuffled = X[order].with_columns(pl.col("runs").cast(pl.Float64), y=y[order], weight=weights[order])
    shuffled.write_parquet(tmp_path / "rows.parquet")
    from_file = cw.TreeClassifier(**PARAMS, n_jobs=1).fit(tmp_path / "rows.parquet", "y", "weight")
    assert serialize_reference(from_file.model_) == expected
    assert serialize_reference(fit_in_small_blocks(X, y, weights, **PARAMS)) == expected
    data = load_training_data(open_dataset(X, y, weights), Threads(1), Progress())
    reference = compute_drift_reference(model.schema, model.used_feature_indices, data, Threads(1))
    assert serialize_drift_reference(reference) == expected
    for distribution in reference.values():
        assert distribution.counts.sum() == pytest.approx(model.tree.counts[0].sum())


@pytest.mark.slow
def test_reference_is_the_same_on_a_cluster(tmp_path):
    X, y = make_random_table(3000)
    X.with_columns(y=y).write_parquet(tmp_path / "rows.parquet", row_group_size=400)
    with cluster.connect(2, None, 1) as client:
        model = fit_in_small_blocks(tmp_path / "rows.parquet", "y", client=client, **PARAMS)
    assert serialize_reference(model) == serialize_reference(cw.TreeClassifier(**PARAMS).fit(X, y).model_)


def test_frequency_weights_equal_repeated_rows():
    X, y = make_random_table(3000)
    weights = WEIGHTS["integer"](3000)
    rows = np.repeat(np.arange(3000), weights)
    weighted = cw.TreeClassifier(**PARAMS).fit(X, y, weights)
    repeated = cw.TreeClassifier(**PARAMS).fit(X[rows], y[rows])
    assert serialize_reference(weighted.model_) == serialize_reference(repeated.model_)


def test_only_used_columns_are_stored_and_survive_copies(tmp_path):
    tree = fit_unpruned({"private": [5, 6, 6, 5] * 9, "age": [20, 20, 60, 60] * 9}, [0, 0, 1, 1] * 9)
    tree.save(tmp_path / "tree.cw")
    copies = [cw.load(tmp_path / "tree.cw"), pickle.loads(pickle.dumps(tree)), tree.with_threshold(0.3)]
    for copy in [tree, *copies]:
        assert serialize_reference(copy.model_) == [{"column": 1, "edges": [40], "counts": [0, 18, 18]}]


@pytest.mark.parametrize(
    "change",
    [
        {"column": 5},
        {"column": -1},
        {"edges": [2, 1]},
        {"edges": [math.nan]},
        {"counts": [0, -1, 2]},
        {"counts": [0] * 3},
    ],
)
def test_damaged_reference_is_rejected(change, tmp_path):
    path = tmp_path / "tree.cw"
    fit_unpruned({"age": [20, 60] * 9}, [0, 1] * 9).save(path)
    with path.open("rb") as stream:
        header, arrays = read_container(stream, path)
    header["drift_reference"][0] |= change
    with path.open("wb") as stream:
        write_container(stream, header, arrays)
    with pytest.raises(cw.InputError, match="damaged"):
        cw.load(path)
