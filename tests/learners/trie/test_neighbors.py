"""The default variant against brute force, and the behavior that both variants share."""

import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import clearwood as cw
from clearwood import TrieClassifier
from clearwood.learners.trie.binning import N_CODES
from clearwood.learners.trie.nodes import SPLIT_COLUMN
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

pytestmark = pytest.mark.filterwarnings("ignore:A trie's model file")
for_each_variant = pytest.mark.parametrize("variant", ["auto", "published"])


def make_table(n_rows, seed=0):
    X, y = cw.datasets.agrawal(n_rows, function=4, noise=0.1, seed=seed)
    null_mask = pl.Series(np.random.default_rng(seed).random(n_rows) < 0.1)
    day = pl.lit(dt.date(2020, 1, 1)) + pl.duration(days="hyears")
    return X.with_columns(pl.when(~null_mask).then(pl.col("age", "car")), day=day), y


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(1, 40))
def test_search_without_budget_matches_brute_force(seed, n_neighbors):
    X, y = make_table(900, seed)
    queries = make_table(20, seed + 1)[0]
    model = TrieClassifier(search_budget=None).fit(X[:800], y[:800])
    for start in range(800, 900, 10):
        model.partial_fit(X[start : start + 10], y[start : start + 10])
    index = model.model_.index
    with model.model_.open_reader(queries, Threads(1), Progress()) as reader:
        query_codes = index.encode(next(reader.iter_tables()))
    n_columns = len(query_codes)
    case_codes = np.empty((900, n_columns), int)
    case_codes[index.trie.case_indices[:900]] = index.trie.codes[:900, :n_columns] - N_CODES
    distances = sum(
        index.terms[column][query_codes[column, :, None], case_codes[:, column]]
        for column in range(n_columns)
    )
    assert model.kneighbors(queries, n_neighbors)[0] == pytest.approx(np.sort(distances)[:, :n_neighbors])

    excess_distances = distances - distances.min(axis=1, keepdims=True)
    case_votes = np.exp(-excess_distances) * (excess_distances <= 6)
    votes = case_votes @ np.eye(2)[model.model_.cases.labels] + index.calibration.prior_votes * index.prior
    votes **= index.calibration.exponent
    assert model.predict_proba(queries) == pytest.approx(votes / votes.sum(axis=1, keepdims=True), abs=2e-3)


def test_probabilities_are_independent_of_batch_size():
    model = TrieClassifier().fit(*make_table(3000))
    queries = make_table(40, 1)[0]
    single_row_probabilities = [model.predict_proba(queries[row])[0].tolist() for row in range(len(queries))]
    assert model.predict_proba(queries).tolist() == single_row_probabilities


def test_load_rejects_split_column_out_of_range(tmp_path):
    model = TrieClassifier().fit(*make_table(300))
    model.model_.index.trie.nodes[0, SPLIT_COLUMN] = 99
    model.save(tmp_path / "model")
    with pytest.raises(cw.InputError, match="damaged"):
        cw.load(tmp_path / "model")


@for_each_variant
def test_model_is_invariant_to_row_order_threads_duplication_and_saving(variant, tmp_path):
    X, y = make_table(3000)
    queries = make_table(300, 1)[0]
    weights = np.random.default_rng(0).integers(0, 3, 3000)
    repeated_rows = np.random.default_rng(1).permutation(np.repeat(np.arange(3000), weights))
    model = TrieClassifier(variant=variant, n_jobs=1).fit(X, y, weights)
    with pytest.warns(cw.DataNotice, match="training rows"):
        model.save(tmp_path / "m.cw")
    equivalent_models = (
        TrieClassifier(variant=variant, n_jobs=2).fit(X[repeated_rows], y[repeated_rows]),
        cw.load(tmp_path / "m.cw"),
        pickle.loads(pickle.dumps(model)),
    )
    for equivalent_model in equivalent_models:
        probabilities = equivalent_model.predict_proba(queries.select(reversed(X.columns)))
        assert (probabilities == model.predict_proba(queries)).all()
        assert equivalent_model.export("text") == model.export("text")
    assert len(equivalent_models[0].model_.cases) == np.count_nonzero(weights)
    assert [model.predict_one(row) for row in queries[:5].to_dicts()] == model.predict(queries[:5]).tolist()


def test_explanation_lists_votes_of_training_rows():
    X, y = make_table(2000)
    queries = make_table(30, 1)[0]
    model = TrieClassifier(cost_matrix={"A": {"B": 4}}).fit(X, y)
    for row, explanation, label in zip(
        queries.to_dicts(), model.explain(queries), model.predict(queries), strict=True
    ):
        assert explanation.prediction == label
        assert explanation.values == row
        assert sum(case.share for case in explanation.cases) + explanation.base_rate_share == pytest.approx(1)
        for case in explanation.cases[:3]:
            assert (case.values, case.label) == (X.row(case.row, named=True), y[case.row])
            assert set(case.matched) == {name for name in row if row[name] == case.values[name]}
            assert sum(case.terms.values()) == pytest.approx(case.distance, rel=1e-4)
        assert f"row {explanation.cases[0].row}" in str(explanation)
        assert ("lowest expected cost" in str(explanation)) == (explanation.probabilities[label] < 0.5)
    distances, rows = model.kneighbors(X[:3], 2)
    assert rows[:, 0].tolist() == [0, 1, 2]
    assert (distances[:, 0] < distances[:, 1]).all()
    assert model.training_rows(rows).equals(X.with_columns(y)[rows.ravel()])


@pytest.mark.slow
@for_each_variant
def test_partial_fit_accuracy_is_close_to_fit(variant, tmp_path):
    X, y = make_table(3000)
    test_data = make_table(4000, 1)
    model = TrieClassifier(variant=variant)
    for start in range(0, 3000, 100):
        model.partial_fit(X[start : start + 100], y[start : start + 100])
        if start == 2700:
            model.save(tmp_path / "m.cw")
            model = cw.load(tmp_path / "m.cw")
    expected_accuracy = TrieClassifier(variant=variant).fit(X, y).score(*test_data)
    tolerance = 0.01 if variant == "auto" else 0.04
    assert model.score(*test_data) == pytest.approx(expected_accuracy, abs=tolerance)
    model.partial_fit(X[:1].with_columns(car=pl.lit("tractor")), y[:1])
    assert model.training_rows([3000])["car"].to_list() == ["tractor"]
    assert model.partial_fit(X[:1], ["0"]).classes_.tolist() == ["0", "A", "B"]
    assert model.score(*test_data) > 0.7


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    X = rng.random((12_000, 4))
    y = rng.random(12_000) < X[:, 0]
    probabilities = TrieClassifier().fit(X[:6000], y[:6000]).predict_proba(X[6000:])
    optimal_loss = log_loss(y[6000:], X[6000:, 0])
    assert log_loss(y[6000:], probabilities) < optimal_loss + 0.015


@pytest.mark.slow
def test_trie_learns_high_cardinality_and_wide_tables():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 3000, 40_000)
    X = pl.DataFrame({"shop": shop.astype(str), "noise": rng.integers(0, 20_000, 40_000).astype(str)})
    model = TrieClassifier().fit(X[:30_000], shop[:30_000] % 3)
    assert model.score(X[30_000:], shop[30_000:] % 3) > 0.99
    assert model.feature_importances_[1] < 0.1
    wide_matrix = rng.normal(size=(1500, 400))
    y = wide_matrix[:, 17] + wide_matrix[:, 300] > 0
    assert TrieClassifier().fit(wide_matrix[:1000], y[:1000]).score(wide_matrix[1000:], y[1000:]) > 0.88
    selector = cw.RelevanceSelector(k=2)
    frame = pl.DataFrame(wide_matrix)
    assert make_pipeline(selector, TrieClassifier()).fit(frame, y).score(frame, y) > 0.95
    assert selector.get_feature_names_out().tolist() == ["column_17", "column_300"]


@for_each_variant
@pytest.mark.parametrize(
    "values",
    [
        [1e-9, 2e-9, 8e-9, 9e-9],
        [2**53, 2**53, 2**53 + 1, 2**53 + 1],
        [-1.7e308, -1e308, 1e308, 1.7e308],
        [-np.inf, 0, 4, np.inf],
        ["a", "a", None, None],
        [dt.datetime(2024, 1, 1, 0, 0, second) for second in range(4)],
    ],
    ids=str,
)
def test_trie_separates_extreme_and_close_values(values, variant):
    X = pl.DataFrame({"x": pl.Series(values, strict=False), "empty": [None] * 4, "constant": 5})
    assert TrieClassifier(variant=variant).fit(X, [0, 0, 1, 1]).predict(X).tolist() == [0, 0, 1, 1]


@for_each_variant
def test_trie_handles_degenerate_tables(variant):
    model = TrieClassifier(variant=variant)
    tied_prediction = model.fit([[0], [2]], ["a", "b"]).predict([[1]])
    assert model.fit([[2], [0]], ["b", "a"]).predict([[1]]) == tied_prediction
    assert model.fit([[1], [2], [3]], ["k"] * 3).predict_proba([[9]]).tolist() == [[1]]
    assert model.fit([[5], [5], [5]], [0, 1, 1]).predict([[5], [np.nan]]).tolist() == [1, 1]
    assert "Predicted 1" in str(model.explain([[5]])[0])
    assert model.export("text")
    assert model.fit({"c": ["a", "b", "c"]}, [0, 1, 0]).predict({"c": ["b", "zz"]}).tolist() == [1, 0]
    assert model.explain({"c": ["zz"]})[0].values == {"c": "zz"}
    with pytest.raises(ValueError, match="train a tree"):
        model.export("sql")


def test_missing_value_can_predict_class():
    X = np.array([[7], [7], [7], [np.nan], [np.nan]])
    assert TrieClassifier().fit(X, [0, 0, 0, 1, 1]).predict(X).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.slow
@parametrize_with_checks([TrieClassifier(), TrieClassifier(variant="published"), cw.RelevanceSelector(k=2)])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)
