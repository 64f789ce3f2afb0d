"""Parameters have the same effect through every method that takes them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import clearwood as cw

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")
X, Y = cw.datasets.agrawal(1500)


def test_compare_gives_same_scores_out_of_core(tmp_path):
    result = cw.compare(
        {"disk": cw.TreeClassifier(work_dir=tmp_path), "memory": cw.TreeClassifier()}, X, Y, folds=2
    )
    assert result["disk"].scores == result["memory"].scores


def test_compare_applies_threshold_to_second_sorted_class():
    y = pd.Categorical(["mild"] * 70 + ["severe"] * 30, ["severe", "mild"], ordered=True)
    result = cw.compare({"tree": cw.TreeClassifier(threshold=0.2)}, np.zeros((100, 1)), y)
    assert result["tree"].accuracy == pytest.approx(0.3)


def test_compare_and_selector_accept_records_and_lazy_frames():
    pipeline = make_pipeline(DictVectorizer(sparse=False), DecisionTreeClassifier())
    assert cw.compare({"pipeline": pipeline}, X.to_dicts(), Y, folds=2)["pipeline"].accuracy > 0.7
    selector = cw.RelevanceSelector(k=2).fit(X, Y)
    assert selector.transform(X.to_dicts()) == selector.transform(X.lazy()).to_dicts()


@pytest.mark.parametrize(
    "costs",
    [
        pd.DataFrame([[0, 5], [1, 0]], index=[1, 0], columns=[1, 0]),
        pd.DataFrame([[0, 1], [5, 0]]),
        pl.DataFrame({"a": [0, 5], "b": [1, 0]}),
    ],
)
def test_cost_matrix_frame_is_read_by_label_and_saved(costs, tmp_path):
    rows = np.zeros((10, 1))
    y = [0] * 7 + [1] * 3
    cw.TreeClassifier(cost_matrix=costs).fit(rows, y).save(tmp_path / "m")
    assert cw.load(tmp_path / "m").fit(rows, y).predict(rows)[0] == 1


def test_threshold_costs_count_unseen_class_as_error():
    tree = cw.TreeClassifier().fit(X, Y)
    y = ["C"] * 300 + Y[300:].to_list()
    for row in cw.evaluate(tree, X, y).thresholds:
        assert row.cost == pytest.approx(1 - tree.with_threshold(row.threshold).score(X, y))


def test_default_weight_is_same_in_learn_one_and_partial_fit():
    by_row = cw.StreamTreeClassifier().fit(X[:99], Y[:99], np.full(99, 0.01))
    by_batch = cw.StreamTreeClassifier().fit(X[:99], Y[:99], np.full(99, 0.01))
    by_row.learn_one(X.row(99, named=True), Y[99])
    by_batch.partial_fit(X[99], Y[99:100])
    assert by_row.export("json") == by_batch.export("json")


@pytest.mark.parametrize("depth", [1, 2])
def test_multiway_split_respects_max_depth(depth):
    codes = np.random.default_rng(0).integers(0, 8, 5000)
    tree = cw.StreamTreeClassifier(split_rule="vfdt", max_depth=depth)
    tree.fit({"x": codes.astype(str)}, codes % 3)
    assert tree.get_depth() == depth


def test_negative_class_weight_raises_on_every_learn_one():
    tree = cw.StreamTreeClassifier(class_weight={"b": -1})
    tree.learn_one({"x": 1}, "a")
    for _ in range(2):
        with pytest.raises(cw.InputError, match="negative"):
            tree.learn_one({"x": 2}, "b")


def test_criteria_accepts_set():
    from_set = cw.TrieClassifier(variant="published", criteria={"distance", "shape"}).fit(X, Y)
    from_list = cw.TrieClassifier(variant="published", criteria=["distance", "shape"]).fit(X, Y)
    assert (from_set.predict_proba(X) == from_list.predict_proba(X)).all()


@pytest.mark.parametrize("bounds", [[90, 0], 90, [0, np.inf]])
def test_invalid_interval_range_raises(bounds):
    with pytest.raises(cw.InputError, match="low to high"):
        cw.TrieClassifier(variant="published", intervals={"age": {"range": bounds}}).fit(X, Y)


def test_error_on_resume_preserves_checkpoint(tmp_path):
    (tmp_path / "clearwood-run").mkdir(0o700)
    (tmp_path / "clearwood-run" / "level").touch()
    with pytest.raises(cw.InputError, match="clas"):
        cw.TreeClassifier(work_dir=tmp_path).fit(X.with_columns(Y), "clas")
    assert (tmp_path / "clearwood-run" / "level").exists()


@pytest.mark.parametrize(
    ("estimator_class", "params"),
    [
        (cw.TreeClassifier, {"max_leaf_nodes": 8}),
        (cw.TreeClassifier, {"max_depth": 4, "min_samples_leaf": 100, "n_jobs": 2}),
        (cw.TreeClassifier, {"max_leaf_nodes": 100, "min_samples_leaf": 2**-6, "threshold": 0.25}),
        (cw.StreamTreeClassifier, {"grace_period": 100, "max_depth": 3, "delta": 0.25, "n_passes": 2}),
        (cw.TrieClassifier, {"n_neighbors": 100, "search_budget": 120}),
    ],
)
@pytest.mark.parametrize(("integer_type", "float_type"), [(np.int64, np.float64), (np.int8, np.float32)])
def test_numpy_scalars_equal_python_numbers_as_parameters(estimator_class, params, integer_type, float_type):
    scalars = {
        name: (integer_type if type(value) is int else float_type)(value) for name, value in params.items()
    }
    expected = estimator_class(**params).fit(X, Y).predict_proba(X)
    np.testing.assert_array_equal(estimator_class(**scalars).fit(X, Y).predict_proba(X), expected)
