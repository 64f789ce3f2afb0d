"""TreeClassifier as a scikit-learn estimator."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import make_random_table
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import clearwood as cw


@pytest.mark.slow
@parametrize_with_checks(
    [cw.TreeClassifier(), cw.TreeClassifier(algorithm="sliq", pruning="none", criterion="gini")]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_parallel_grid_search_tunes_pipeline():
    X, y = load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), cw.TreeClassifier())
    search = GridSearchCV(pipeline, {"treeclassifier__max_depth": [1, 4]}, n_jobs=2, error_score="raise")
    search.fit(X, y)
    assert search.best_params_ == {"treeclassifier__max_depth": 4}
    assert search.best_score_ > 0.85


def test_fit_accepts_sparse_input_from_pipeline():
    X = pd.DataFrame({"c": [f"v{row % 20}" for row in range(400)]})
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["c"])), cw.TreeClassifier())
    assert pipeline.fit(X, X["c"] == "v3").score(X, X["c"] == "v3") == 1


def test_concurrent_fits_give_same_tree():
    X, y = make_random_table(6000)
    with ThreadPoolExecutor(3) as pool:
        trees = set(pool.map(lambda _: cw.TreeClassifier().fit(X, y).export("json"), range(3)))
    assert len(trees) == 1


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_one", "apply", "export", "save"])
def test_unfitted_estimator_raises_not_fitted_error(method):
    with pytest.raises(NotFittedError):
        getattr(cw.TreeClassifier(), method)([[1]])


@pytest.mark.parametrize("labels", [[7, 3], ["007", "x"], [True, False], [2.0, 1.0], [2**63 + 1, 2**63]])
def test_predict_preserves_label_values_and_types(labels):
    tree = cw.TreeClassifier(pruning="none").fit([[0], [1]], labels)
    predictions = tree.predict([[0], [1]]).tolist()
    assert predictions == labels
    assert list(map(type, predictions)) == list(map(type, labels))
    assert tree.classes_.tolist() == sorted(labels)


def test_fit_is_silent_unless_verbose(capfd):
    X = np.arange(20)[:, None]
    y = np.arange(20) // 10
    cw.TreeClassifier().fit(X, y)
    assert capfd.readouterr() == ("", "")
    cw.TreeClassifier(verbose=True).fit(X, y)
    assert "Growing level 1" in capfd.readouterr().err
