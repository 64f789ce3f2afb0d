import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import evaluate, metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import clearwood as cw
from clearwood import StreamTreeClassifier
from clearwood.learners.stream.budget import estimate_node_bytes

pytestmark = pytest.mark.filterwarnings("ignore:The memory limit allows no more categories")


def make_drifting_stream(n_rows, seed=0):
    """Return X, y and weights with drift, missing values, a late column and class, and growing ranges."""
    rng = np.random.default_rng(seed)
    row_indices = np.arange(n_rows)
    x = rng.random(n_rows)
    category_codes = rng.integers(0, 3 + row_indices // 40)
    threshold = np.where(row_indices < n_rows // 2, 0.3, 0.7)
    y = np.where(x > threshold, "m", np.where(category_codes % 2, "z", "k"))
    y = np.where((row_indices > n_rows // 3) & (x < 0.1), "a", y)
    columns = {
        "x": np.where(rng.random(n_rows) < 0.1, np.nan, x),
        "category": [None if code == 1 else f"k{code}" for code in category_codes],
        "late": [None if row < 700 else f"v{row % 3}" for row in row_indices],
        "increasing": row_indices * 1.5,
        "day": [dt.date(2020, 1, 1) + dt.timedelta(int(row // 10)) for row in row_indices],
    }
    return pl.DataFrame(columns), y, rng.choice([1, 1, 2, 0, 0.5], n_rows)


def count_model_bytes(tree):
    online_tree = tree.model_.online_tree
    grower = online_tree.grower
    histogram_bytes = grower.histograms.n_in_use * grower.histogram_bytes
    return (
        estimate_node_bytes(grower.state, grower.n_classes, 0) + histogram_bytes + online_tree.schema.n_bytes
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"split_rule": "vfdt", "tau": 0.3},
        {"split_rule": "efdt"},
        {"memory_limit": "150kB"},
        {"class_weight": "balanced"},
    ],
    ids=str,
)
def test_tree_is_invariant_to_batch_size_and_saving(parameters, tmp_path):
    X, y, weights = make_drifting_stream(4000)
    expected_tree = StreamTreeClassifier(**parameters)
    expected_predictions = expected_tree.test_then_train(X, y, weights).tolist()
    assert expected_tree.get_n_leaves() > 1

    for batch_size in (7, 2000):
        tree = StreamTreeClassifier(**parameters)
        predictions = []
        for start in range(0, len(y), batch_size):
            rows = slice(start, start + batch_size)
            predictions += tree.test_then_train(X[rows], y[rows], weights[rows]).tolist()
            if start in (0, 700, 2100):
                tree.save(tmp_path / "tree.cw")
                tree = cw.load(tmp_path / "tree.cw")
        assert predictions == expected_predictions
        assert tree.export("json") == expected_tree.export("json")

    tree = StreamTreeClassifier(**parameters)
    predictions = []
    for index, (row, label, weight) in enumerate(zip(X.to_dicts(), y, weights, strict=True)):
        predictions.append(tree.predict_one(row))
        tree.learn_one(row, label, weight)
        if index == 1500:
            tree = pickle.loads(pickle.dumps(tree))
    assert predictions == expected_predictions
    assert tree.export("json") == expected_tree.export("json")
    assert tree.drift_log_ == expected_tree.drift_log_


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_prediction_methods_agree(seed):
    X, y, _ = make_drifting_stream(3000, seed)
    tree = StreamTreeClassifier(cost_matrix={"k": {"m": 3}}).fit(X[:2000], y[:2000])
    before = tree.export("json")
    rows = X[::15]
    probabilities = tree.predict_proba(rows)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert [list(tree.predict_proba_one(row).values()) for row in rows.to_dicts()] == probabilities.tolist()
    assert [tree.predict_one(row) for row in rows.rows()] == tree.predict(rows).tolist()
    costs = 1 - np.eye(4)
    costs[1, 2] = 3
    assert (tree.classes_[np.argmin(probabilities @ costs, axis=1)] == tree.predict(rows)).all()
    assert tree.export("json") == before
    majority_tree = StreamTreeClassifier(leaf_prediction="majority").fit(X, y)
    assert (
        majority_tree.with_majority_leaves().predict_proba(rows) == majority_tree.predict_proba(rows)
    ).all()


@pytest.mark.parametrize("drift_width", [1, 20_000])
def test_accuracy_recovers_from_drift(drift_width):
    X, old_labels = cw.datasets.agrawal(120_000, function=2, noise=0)
    _, new_labels = cw.datasets.agrawal(120_000, function=4, noise=0)
    is_new_concept = np.random.default_rng(0).random(len(X)) < (np.arange(len(X)) - 60_000) / drift_width
    y = np.where(is_new_concept, new_labels, old_labels)
    tree = StreamTreeClassifier()
    is_correct = tree.test_then_train(X, y) == y
    is_correct_without_adaptation = StreamTreeClassifier(drift=False).test_then_train(X, y) == y
    assert is_correct[-10_000:].mean() > max(0.97, is_correct_without_adaptation[-10_000:].mean())
    assert all(event["row"] > 60_000 for event in tree.drift_log_)
    if drift_width == 1:  # Further splits can absorb a gradual drift, with no replacement.
        assert any(event["recent_error"] > event["usual_error"] for event in tree.drift_log_)
    assert tree.learning_curve_[-1]["rows"] == len(y)


def test_tree_does_not_split_on_noise():
    rng = np.random.default_rng(0)
    X = pl.DataFrame(rng.random((30_000, 5))).with_columns(
        high_cardinality=rng.integers(0, 300, 30_000).astype(str)
    )
    assert StreamTreeClassifier().fit(X, rng.integers(0, 2, 30_000)).get_n_leaves() == 1


def test_tree_learns_rare_class():
    x = np.random.default_rng(0).random((40_000, 1))
    tree = StreamTreeClassifier().fit(x, (x[:, 0] > 0.995).astype(int))
    assert tree.predict([[0.999], [0.99]]).tolist() == [1, 0]
    assert tree.with_majority_leaves().predict([[0.999], [0.99]]).tolist() == [1, 0]


def test_learn_one_adds_new_classes_columns_and_categories():
    tree = StreamTreeClassifier()
    assert (tree.predict_one({"c": "a"}), tree.predict_proba_one({"c": "a"})) == (None, {})
    with pytest.raises(NotFittedError):
        tree.predict([[1]])
    for row in range(200):
        tree.learn_one({"c": "ab"[row % 2], "empty": None}, row % 2)
    tree.learn_one({"c": "zz", "new": 1.5}, 2)
    assert list(tree.predict_proba_one({"C": "never"})) == [0, 1, 2]
    assert sum(tree.predict_proba_one({}).values()) == pytest.approx(1)
    for _ in range(200):
        tree.learn_one({"c": "zz"}, 2)
    assert [tree.predict_one({"c": value}) for value in ("b", "zz")] == [1, 2]
    assert tree.feature_names_in_.tolist() == ["c", "empty", "new"]
    assert StreamTreeClassifier().partial_fit([[1]], [5], classes=[7, 5]).classes_.tolist() == [5, 7]


@pytest.mark.parametrize(
    "pair",
    [
        (1e-9, 2e-9), (2**53, 2**53 + 1), (-np.inf, np.inf), (7.0, None), (1.0, np.nextafter(1, 2)),
        (True, False), (dt.datetime(1960, 1, 1), dt.datetime(1960, 1, 1, 0, 0, 1)),
    ],
    ids=str,
)  # fmt: skip
def test_split_separates_any_two_distinct_values(pair, tmp_path):
    X = pl.DataFrame({"x": pl.Series(list(pair) * 50)})
    y = [0, 1] * 50
    StreamTreeClassifier().fit(X, y).save(tmp_path / "tree.cw")
    tree = cw.load(tmp_path / "tree.cw")
    assert tree.get_n_leaves() == 2
    assert tree.predict(X).tolist() == tree.with_majority_leaves().predict(X).tolist() == y
    assert [tree.predict_one({"x": value}) for value in pair] == [0, 1]


def test_tree_is_invariant_to_weight_scale_and_zero_weight_rows():
    X, y = cw.datasets.agrawal(5000, noise=0.3)
    weights = np.random.default_rng(0).random(5000)
    weights[::5] = 0
    rows = np.flatnonzero(weights)
    expected = StreamTreeClassifier().fit(X, y, weights).export("json")
    assert StreamTreeClassifier().fit(X[rows], y[rows], weights[rows] / 1024).export("json") == expected


@pytest.mark.parametrize(
    "costs", [{"class_weight": {"A": 5}}, {"threshold": 0.8}, {"cost_matrix": [[0, 5], [1, 0]]}], ids=str
)
def test_costs_shift_predictions(costs):
    X, y = cw.datasets.agrawal(5000, noise=0.3)
    default_fraction = (StreamTreeClassifier().fit(X, y).predict(X) == "A").mean()
    assert (StreamTreeClassifier(**costs).fit(X, y).predict(X) == "A").mean() > default_fraction + 0.05


def test_class_weight_of_unseen_class_warns():
    X, y = cw.datasets.agrawal(5000, noise=0.3)
    with pytest.warns(cw.DataNotice, match="'a'"):
        StreamTreeClassifier(class_weight={"a": 5}).fit(X, y)


def test_threshold_rejects_third_class():
    with pytest.raises(ValueError, match="two classes"):
        StreamTreeClassifier(threshold=0.3).fit([[1], [2], [3]], [1, 2, 3])


@pytest.mark.slow
def test_memory_limit_holds_for_unbounded_categories_and_classes():
    tree = StreamTreeClassifier(memory_limit="400kB")
    rng = np.random.default_rng(0)
    for start in range(0, 60_000, 6000):
        values = rng.random((6000, 2))
        ids = [f"user {row}" for row in range(start, start + 6000)]
        X = {"a": values[:, 0], "b": values[:, 1], "id": ids}
        y = values[:, 0] > values[:, 1]
        tree.partial_fit(X, y)
        assert count_model_bytes(tree) <= 300_000
        assert len(pickle.dumps(tree)) < 400_000
    assert tree.score(X, y) > 0.95
    with pytest.warns(cw.DataNotice, match="further classes"):
        tree.partial_fit(X, ids)
    assert count_model_bytes(tree) <= 300_000


def test_invalid_input_raises_and_leaves_tree_unchanged():
    tree = StreamTreeClassifier().fit({"x": [1, 2], "c": ["a", "b"]}, [0, 1])
    before = tree.export("json")
    for invalid_call, message in (
        (lambda: tree.learn_one({"x": "high"}, 0), "'x' holds numbers.*categorical_features"),
        (lambda: tree.learn_one({"x": 1}, None), "label is missing"),
        (lambda: tree.learn_one({"x": 1}, 0, -1), "not negative"),
        (lambda: tree.learn_one({"c": [1]}, 0), "lists"),
        (lambda: tree.partial_fit({"x": [1]}, [0]), "needs the column 'c'"),
        (lambda: tree.partial_fit({"x": [1, 2], "c": ["a", "b"]}, [0, None]), "row 1"),
        (lambda: StreamTreeClassifier(memory_limit="1kB").fit([[1]], [0]), "minimum"),
        (lambda: StreamTreeClassifier(initial_tree=cw.TreeClassifier()).fit([[1]], [0]), "fitted"),
    ):
        with pytest.raises(ValueError, match=message):
            invalid_call()
    assert tree.export("json") == before


def test_tree_is_invariant_to_input_format(tmp_path):
    X, y = cw.datasets.agrawal(5000)
    X.with_columns(y).write_csv(tmp_path / "rows.csv")
    X.with_columns(y).write_parquet(tmp_path / "rows.parquet")
    exports = [
        StreamTreeClassifier().fit(*data).export("json")
        for data in (
            (X, y),
            (X.to_pandas(), y.to_list()),
            (tmp_path / "rows.csv", "class"),
            (tmp_path / "rows.parquet", -1),
        )
    ]
    assert len(set(exports)) == 1


def test_river_progressive_validation_matches_test_then_train():
    X, y = cw.datasets.agrawal(3000, function=1)
    rows = list(zip(X.to_dicts(), y, strict=True))
    score = evaluate.progressive_val_score(rows, StreamTreeClassifier().for_river(), metrics.Accuracy())
    assert score.get() == pytest.approx(
        (StreamTreeClassifier().test_then_train(X, y) == y.to_numpy())[1:].mean()
    )
    delayed_score = evaluate.progressive_val_score(
        rows, StreamTreeClassifier().for_river().clone(), metrics.MacroF1(), delay=50
    )
    assert delayed_score.get() > 0.9


def test_clone_shares_initial_tree():
    batch_tree = cw.TreeClassifier().fit(*cw.datasets.agrawal(500))
    assert clone(StreamTreeClassifier(initial_tree=batch_tree)).initial_tree is batch_tree


@parametrize_with_checks(
    [StreamTreeClassifier()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{layout}_data": "A stream depends on the order of its rows."
        for layout in ("dense", "sparse")
    },
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_columns_named_y_or_differing_in_case_stay_distinct():
    tree = StreamTreeClassifier()
    for row in range(200):
        tree.learn_one({"A": row % 2, "a": 0, "y": 1}, row % 2)
    assert tree.feature_names_in_.tolist() == ["A", "a", "y"]
    assert tree.predict_one({"A": 1, "a": 0}) == 1
