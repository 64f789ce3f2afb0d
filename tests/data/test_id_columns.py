"""Ids and free text are excluded by every learner, and no model file holds their values."""

import pickle
import warnings

import numpy as np
import polars as pl
import pytest

import clearwood as cw
from clearwood.data.arrays import DictionaryArray
from clearwood.data.value_counts import ValueCounts

N_ROWS = 600
X, Y = cw.datasets.agrawal(N_ROWS)
EMAILS = [f"user{row}@example.com" for row in range(N_ROWS)]
PRIVATE_COLUMNS = {
    "one repeat": [*EMAILS[:-1], EMAILS[0]],
    "mostly null": [email if row % 4 == 0 else None for row, email in enumerate(EMAILS)],
    "null token and placeholder": [
        ("NA", "no@example.com", email)[row % 3] for row, email in enumerate(EMAILS)
    ],
    "free text": [f"Please write to user{row * 2 // 3}@example.com about it" for row in range(N_ROWS)],
}
ESTIMATORS = [cw.TreeClassifier, cw.StreamTreeClassifier, cw.TrieClassifier]


def serialize_all_outputs(model, directory):
    with warnings.catch_warnings(action="ignore"):
        model.save(directory / "m.cw")
    model.report(directory / "r.html", examples=True)
    return (directory / "m.cw").read_bytes() + (directory / "r.html").read_bytes() + pickle.dumps(model)


@pytest.mark.parametrize("scenario", PRIVATE_COLUMNS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_id_column_is_excluded(estimator, scenario, tmp_path):
    with pytest.warns(cw.DataNotice, match="like an id or free text: 'email'"):
        model = estimator().fit(X.with_columns(email=pl.Series(PRIVATE_COLUMNS[scenario])), Y)
    assert b"@example.com" not in serialize_all_outputs(model, tmp_path)
    assert len(model.predict(X)) == N_ROWS


@pytest.mark.parametrize("estimator", ESTIMATORS[1:])
def test_id_column_is_excluded_across_small_batches(estimator, tmp_path):
    model = estimator()
    with pytest.warns(cw.DataNotice, match="like an id") as caught:
        for batch in X.with_columns(Y, email=pl.Series(EMAILS))[:200].iter_slices(20):
            model.partial_fit(batch, "class")
    assert len(caught) == 1
    assert b"@example.com" not in serialize_all_outputs(model, tmp_path)


@pytest.mark.parametrize("estimator", ESTIMATORS[1:])
def test_categorical_features_keeps_id_column(estimator, tmp_path):
    model = estimator(categorical_features=["email"]).partial_fit(X.with_columns(email=pl.Series(EMAILS)), Y)
    assert b"user599@example.com" in serialize_all_outputs(model, tmp_path)


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize("n_categories", [400, 10**9])
def test_stream_id_detection_is_invariant_to_batching_and_checkpoints(n_categories):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, n_categories, 4000)
    frame = pl.DataFrame({"shop": [f"shop {code}" for code in codes], "x": rng.random(4000)})
    labels = (codes % 2).tolist()
    expected = cw.StreamTreeClassifier().fit(frame, labels)
    by_batches = cw.StreamTreeClassifier()
    for start in range(0, 4000, 130):
        by_batches = pickle.loads(pickle.dumps(by_batches))
        by_batches.partial_fit(frame[start : start + 130], labels[start : start + 130])
    by_rows = cw.StreamTreeClassifier()
    for row, label in zip(frame.to_dicts(), labels, strict=True):
        by_rows.learn_one(row, label)
    for model in (by_batches, by_rows):
        assert model.export("json") == expected.export("json")
        assert (model.predict_proba(frame) == expected.predict_proba(frame)).all()
    row_predictions = [by_rows.predict_one(row) for row in frame[:50].to_dicts()]
    assert row_predictions == expected.predict(frame[:50]).tolist()
    assert (expected.score(frame, labels) > 0.9) == (n_categories == 400)
    assert "omitted" not in expected.export("json")


def test_long_tailed_column_stays_categorical():
    values = [f"other {row}" if row % 6 == 0 else "ab"[row % 2] for row in range(N_ROWS)]
    assert cw.TreeClassifier().fit({"c": values}, [value == "a" for value in values]).get_n_leaves() == 2


@pytest.mark.parametrize("values", [*PRIVATE_COLUMNS.values(), [f"c{row % 100}" for row in range(N_ROWS)]])
def test_compact_counts_detect_same_ids_as_exact_counts(values):
    def count_values(batch):
        categories, indices = np.unique([value or "NA" for value in batch], return_inverse=True)
        return ValueCounts.from_array(DictionaryArray(indices, categories.tolist()))

    compact = count_values(values[:250])
    compact.compact()
    compact.merge(count_values(values[250:]))
    assert compact.is_id_like({"NA"}) == count_values(values).is_id_like({"NA"}) == (values[1] != "c1")


def test_tree_stores_no_values_of_unused_columns(tmp_path):
    frame = X.with_columns(email=pl.Series([EMAILS[row % 9] for row in range(N_ROWS)]))
    tree = cw.TreeClassifier(max_depth=1).fit(frame, Y)
    assert b"@example.com" not in serialize_all_outputs(tree, tmp_path)
    stream = cw.StreamTreeClassifier(initial_tree=tree).fit(frame, Y)
    assert len(stream.model_.schema.columns[-1].categories) == 9
    assert b"@example.com" not in serialize_all_outputs(stream.with_majority_leaves(), tmp_path)


def test_report_has_training_rows_only_on_request(tmp_path):
    trie = cw.TrieClassifier().fit(X, Y)
    for options in ({}, {"examples": True}):
        trie.report(tmp_path / "r.html", **options)
        assert ("Example cases" in (tmp_path / "r.html").read_text()) == bool(options)


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize("estimator", ESTIMATORS[1:])
def test_retried_batch_does_not_make_an_id_a_category(estimator):
    table = X.with_columns(Y, email=pl.Series(EMAILS))
    model = estimator()
    for batch in (table[:100], table[:100], table[100:]):
        model.partial_fit(batch, "class")
    assert b"@example.com" not in pickle.dumps(model)


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
def test_further_passes_do_not_make_an_id_a_category():
    model = cw.StreamTreeClassifier(n_passes=4).fit(X.with_columns(email=pl.Series(EMAILS)), Y)
    assert b"@example.com" not in pickle.dumps(model)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
def test_trie_restores_a_column_whose_values_begin_to_repeat():
    random = np.random.default_rng(0)
    shops = random.integers(0, 600, 6000)
    table = pl.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": random.random(6000), "y": shops % 2})
    model = cw.TrieClassifier()
    for batch in table.iter_slices(100):
        model.partial_fit(batch, "y")
    assert model.score(table.with_columns(x=0.5), "y") > 0.95


@pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
@pytest.mark.parametrize("batch_rows", [700, 3000])
def test_id_trackers_of_a_stream_share_its_memory_budget(batch_rows):
    frame = pl.DataFrame({f"id{index}": [f"u{row}" for row in range(3000)] for index in range(8)})
    model = cw.StreamTreeClassifier(memory_limit="10MB")
    for batch in frame.with_columns(x=pl.int_range(3000), y=pl.int_range(3000) % 2).iter_slices(batch_rows):
        model.partial_fit(batch, "y")
    schema = model._get_fitted_model().online_tree.schema
    assert [column.is_id for column in schema.columns] == [True] * 8 + [False]
    assert {index: len(tracker.counts) for index, tracker in schema.id_trackers.items()} == {6: 3000, 7: 3000}
