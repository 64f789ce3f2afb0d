"""`measure_drift` and `diff_models`, for Clearwood's estimators and their model files."""

import os
from contextlib import ExitStack
from typing import Any

import polars as pl

from clearwood.estimators.base import BaseClassifier, load
from clearwood.estimators.conventions import flatten_target
from clearwood.evaluation.monitoring.diff import compute_model_diff
from clearwood.evaluation.monitoring.diff_result import ModelDiff
from clearwood.evaluation.monitoring.drift import measure_model_drift
from clearwood.evaluation.monitoring.drift_result import Drift
from clearwood.exceptions import InputError
from clearwood.report.drift import write_drift_page
from clearwood.utils.files import check_writable


def measure_drift(
    model: Any, X: Any, *, sample_weight: Any = None, output: str | os.PathLike[str] | None = None
) -> Drift:
    """Measure how far rows without labels have drifted from a model's training rows.

    Parameters
    ----------
    model : Clearwood estimator or path
        A fitted estimator, or its model file.
    X : DataFrame, array-like, dict, path or Source
        The new rows. A file may be larger than memory.
    sample_weight : array-like of shape (n_rows,) or str, default=None
        The row weights, or the name of their column in `X`. The training rows count by their own weights.
    output : path, default=None
        An HTML page with charts to write. It needs no network connection.

    Returns
    -------
    Drift
        The population stability index (PSI) of the leaves and of each used column, and the rates of missing
        and unseen values.

    Raises
    ------
    InputError
        If `X` has no rows, or lacks a column that the model uses.

    Warns
    -----
    DataNotice
        If `X` has unseen categories, or so few rows that a high PSI may be sampling noise.

    See Also
    --------
    diff_models : Compare a retrained model with the deployed one.

    Examples
    --------
    >>> import clearwood as cw
    >>> import polars as pl
    >>> tree = cw.TreeClassifier().fit(*cw.datasets.agrawal(5000))
    >>> X, _ = cw.datasets.agrawal(5000, seed=1)
    >>> cw.measure_drift(tree, X).max_psi < 0.1
    True
    >>> drift = cw.measure_drift(tree, X.with_columns(pl.col("age") + 15))
    >>> drift.columns.select("column", "rating").row(0)
    ('age', 'major')
    """
    estimator = _to_estimator(model, "model")
    if output is not None:
        check_writable(output)
    with estimator._lock:
        drift = measure_model_drift(
            estimator._get_fitted_model(), X, sample_weight, estimator.n_jobs, estimator._make_progress()
        )
    if output is not None:
        write_drift_page(drift, output)
    return drift


def diff_models(old: Any, new: Any, X: Any, y: Any = None, *, sample_weight: Any = None) -> ModelDiff:
    """Compare two models on the same rows: the predictions that change, the metrics and the splits.

    Parameters
    ----------
    old, new : Clearwood estimator or path
        Fitted estimators, or their model files. They may be of different types and use different columns.
    X : DataFrame, array-like, dict, path or Source
        Rows that neither model was trained on.
    y : array-like of shape (n_rows,) or str, default=None
        The true labels, or the name of their column in `X`. The default is the models' target column, if
        `X` has it. Without labels, there are no metrics.
    sample_weight : array-like of shape (n_rows,) or str, default=None
        The row weights, or the name of their column in `X`.

    Returns
    -------
    ModelDiff
        The rows whose prediction changes, the paired differences in accuracy, AUC and cost with their
        confidence intervals, and the splits that differ.

    Raises
    ------
    InputError
        If `X` has no rows or lacks a column that either model uses, or the models have no class in common.

    See Also
    --------
    compare : Cross-validate several methods, which refits them.

    Examples
    --------
    >>> import clearwood as cw
    >>> X, y = cw.datasets.agrawal(5000)
    >>> old = cw.TreeClassifier(max_depth=1).fit(X, y)
    >>> new = cw.TreeClassifier().fit(X, y)
    >>> diff = cw.diff_models(old, new, *cw.datasets.agrawal(1000, seed=1))
    >>> low, high = diff.accuracy.interval
    >>> low > 0
    True
    >>> diff.changed_rows.columns
    ['row', 'old_prediction', 'new_prediction', 'old_probability', 'new_probability']
    """
    old = _to_estimator(old, "old")
    new = _to_estimator(new, "new")
    with ExitStack() as stack:
        for estimator in sorted((old, new), key=id):  # A fixed order prevents a deadlock.
            stack.enter_context(estimator._lock)
        return compute_model_diff(
            old._get_fitted_model(),
            new._get_fitted_model(),
            X,
            None if y is None else flatten_target(y),
            sample_weight=sample_weight,
            n_jobs=new.n_jobs,
            progress=new._make_progress(),
            consume_changed_rows=pl.concat,
        )


def _to_estimator(model: Any, parameter: str) -> BaseClassifier[Any]:
    if isinstance(model, str | os.PathLike):
        return load(model)
    if not isinstance(model, BaseClassifier):
        raise InputError(
            f"{parameter} must be a Clearwood estimator or a model file's path; got a {type(model).__name__}."
        )
    return model
