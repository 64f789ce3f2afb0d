"""Every backend and every way of streaming records the same columns as having no missing value."""

import numpy as np
import polars as pl
import pytest
from out_of_core import fit_in_small_blocks

import clearwood as cw
from clearwood.utils import cluster

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::clearwood.DataNotice")]
N_ROWS = 2000
EXPECTED_NAMES = {"float", "integer", "category", "ordinal", "day", "null_in_dropped_row"}
ORDERS = {"ordinal": ["S", "M"], "ordinal_with_null": ["S", "M"]}


@pytest.fixture(scope="module")
def table():
    """Each column has a copy with one missing value. Row 5 has weight 0."""
    rng = np.random.default_rng(0)
    X = pl.DataFrame(
        {
            "float": rng.choice([-np.inf, 0.0, 1.5, np.inf], N_ROWS),
            "integer": rng.integers(0, 5, N_ROWS),
            "category": rng.choice(list("abc"), N_ROWS),
            "ordinal": rng.choice(["S", "M"], N_ROWS),
            "day": np.datetime64("2020-01-01") + rng.integers(0, 9, N_ROWS),
        }
    )
    null_rows = [0, 700, 1100, 1500, N_ROWS - 1]
    return X.with_columns(
        *(
            column.clone().scatter(row, None).alias(f"{column.name}_with_null")
            for column, row in zip(X, null_rows, strict=True)
        ),
        null_in_dropped_row=X["float"].clone().scatter(5, None),
        y=rng.integers(0, 2, N_ROWS),
        w=(np.arange(N_ROWS) != 5).astype(int),
    )


def get_non_null_names(model):
    return {model.schema.names[index] for index in model.schema.non_null_columns}


def test_batch_tree_in_memory_and_on_disk(table, tmp_path):
    tree = cw.TreeClassifier(ordinal_features=ORDERS).fit(table, "y", "w")
    tree.save(tmp_path / "tree.cw")
    assert get_non_null_names(tree.model_) == EXPECTED_NAMES
    assert get_non_null_names(cw.load(tmp_path / "tree.cw").model_) == EXPECTED_NAMES
    on_disk = fit_in_small_blocks(table, "y", "w", work_dir=tmp_path / "work", roles={"ordinal": ORDERS})
    assert get_non_null_names(on_disk) == EXPECTED_NAMES


def test_batch_tree_on_cluster(table, tmp_path):
    table.write_parquet(tmp_path / "table.parquet", row_group_size=350)
    with cluster.connect(2, None, 1) as client:
        model = fit_in_small_blocks(
            tmp_path / "table.parquet", "y", "w", client=client, roles={"ordinal": ORDERS}
        )
    assert get_non_null_names(model) == EXPECTED_NAMES


def test_stream_tree_in_batches_and_after_loading(table, tmp_path):
    tree = cw.StreamTreeClassifier(ordinal_features=ORDERS).partial_fit(table[:900], "y", sample_weight="w")
    assert get_non_null_names(tree.model_) > EXPECTED_NAMES
    tree.save(tmp_path / "stream.cw")
    tree = cw.load(tmp_path / "stream.cw").partial_fit(table[900:], "y", sample_weight="w")
    assert get_non_null_names(tree.model_) == EXPECTED_NAMES
    assert get_non_null_names(tree.with_majority_leaves().model_) == EXPECTED_NAMES


def test_stream_tree_by_row_ignores_predicted_rows(table):
    tree = cw.StreamTreeClassifier(ordinal_features=ORDERS)
    for row in table.to_dicts():
        label = row.pop("y")
        if row.pop("w"):
            tree.learn_one(row, label)
    tree.predict_one({})
    assert get_non_null_names(tree.model_) == EXPECTED_NAMES


def test_late_column_of_stream_was_missing_in_earlier_rows():
    tree = cw.StreamTreeClassifier()
    tree.learn_one({"early": 1}, "a")
    tree.learn_one({"early": 2, "late": 1}, "b")
    assert get_non_null_names(tree.model_) == {"early"}


def test_warm_start_keeps_columns_of_initial_tree(table):
    initial_tree = cw.TreeClassifier(ordinal_features=ORDERS).fit(table, "y", "w")
    tree = cw.StreamTreeClassifier(initial_tree=initial_tree, ordinal_features=ORDERS)
    tree.partial_fit(table[10:20], "y", sample_weight="w")
    assert get_non_null_names(tree.model_) == EXPECTED_NAMES
