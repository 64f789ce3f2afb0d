"""`evaluate` and `compare`, for Clearwood's estimators and for any scikit-learn classifier."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from clearwood.data.batch import LabeledBatch
from clearwood.data.conversion import from_sequence
from clearwood.data.roles import RoleSpec
from clearwood.data.schema import Column
from clearwood.data.targets import LabelEncoder
from clearwood.estimators.base import BaseClassifier
from clearwood.estimators.conventions import flatten_target, select_rows_and_columns
from clearwood.evaluation.comparison import FitFunction, FoldModel, Metric
from clearwood.evaluation.cross_validation import CrossValidationData, load_cross_validation_data
from clearwood.evaluation.evaluate import evaluate_model
from clearwood.evaluation.grouping import ColumnGrouping, make_groupings
from clearwood.evaluation.groups import GroupAccumulator
from clearwood.evaluation.metrics import MetricAccumulator, select_positive_index
from clearwood.evaluation.results import Comparison, Evaluation
from clearwood.evaluation.splitters import ResamplingMethod, make_cross_validator
from clearwood.exceptions import DataNotice, InputError, format_list
from clearwood.io.dataset import open_dataset
from clearwood.io.memory import MemoryTable, to_batch
from clearwood.tree.costs import make_cost_matrix
from clearwood.utils.arrays import Array
from clearwood.utils.progress import PrintedProgress, Progress, warn_caller

_MAX_NAME_LENGTH = 60


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    cost_matrix: Any = None,
    pos_label: Any = None,
    by: Any = None,
    bins: Any = None,
) -> Evaluation:
    """Compute the metrics of a fitted classifier on a test set.

    Parameters
    ----------
    model : classifier
        A fitted Clearwood estimator, or any fitted scikit-learn classifier or Pipeline.
    X : DataFrame, array-like, dict, path or Source
        The test rows. For a Clearwood estimator, a file may be larger than memory.
    y : array-like of shape (n_rows,) or str, default=None
        The true labels, or the name of their column in `X`. For a Clearwood estimator, the default is
        the column that it was trained to predict. Other classifiers require `y`.
    sample_weight : array-like of shape (n_rows,) or str, default=None
        The row weights, or the name of their column in `X`.
    cost_matrix : dict or array-like of shape (n_classes, n_classes), default=None
        The misclassification costs, as `{true: {predicted: cost}}` or indexed by [true, predicted]. For a
        Clearwood estimator, the default is its own `cost_matrix`.
    pos_label : str, int or bool, default=None
        The positive class of the metrics. The default is the model's `pos_label`, or else the second of
        two classes. It changes no prediction, and `with_threshold` always refers to the model's.
    by : str, list of str, or array-like of shape (n_rows,), default=None
        Also compute the metrics of each group of rows. This is the name of any column of `X`, a list of
        names that are each reported separately, or each row's group.
    bins : int, list of float, str or dict, default=None
        For a numeric `by` column, the number of quantile bins, or their edges. For dates, "day", "week",
        "month", "quarter" or "year". For several columns, a dict by name. By default, up to 12 distinct
        numbers are a group each, more are divided into 5 bins, and dates into at most 24 periods or years.

    Returns
    -------
    Evaluation
        The accuracy, precision, recall, confusion matrix, ROC AUC, Gini, KS, lift table and other metrics.

    Raises
    ------
    InputError
        If `X` has no labeled rows, or a classifier of another library is not fitted or `y` is None.

    Warns
    -----
    DataNotice
        For a Clearwood estimator, if `y` has classes unseen in training, or `X` is its training set.

    See Also
    --------
    compare : Cross-validate several classifiers on the same splits.

    Examples
    --------
    >>> import clearwood as cw
    >>> tree = cw.TreeClassifier().fit(*cw.datasets.agrawal(2000))
    >>> X_test, y_test = cw.datasets.agrawal(500, seed=1)
    >>> result = cw.evaluate(tree, X_test, y_test)
    >>> result.classes
    ['A', 'B']
    >>> result.accuracy > 0.8
    True

    Choose the decision threshold that minimizes the cost, if a false negative costs 5 and a false positive 1:

    >>> result = cw.evaluate(tree, X_test, y_test, cost_matrix={"B": {"A": 5}})
    >>> best_point = min(result.thresholds, key=lambda point: point.cost)
    >>> tuned_tree = tree.with_threshold(best_point.threshold)

    Compare the groups of a column:

    >>> cw.evaluate(tree, X_test, y_test, by="age", bins=[40, 60]).groups["group"].to_list()
    ['< 40', '[40, 60)', '>= 60']
    """
    if y is not None:
        y = flatten_target(y)
    if not isinstance(model, BaseClassifier):
        return _evaluate_sklearn_classifier(model, X, y, sample_weight, cost_matrix, pos_label, by, bins)
    with model._lock:
        return evaluate_model(
            model._get_fitted_model(),
            X,
            y,
            sample_weight=sample_weight,
            cost_matrix=cost_matrix,
            pos_label=pos_label,
            by=by,
            bins=bins,
            n_jobs=model.n_jobs,
            progress=model._make_progress(),
        )


def _evaluate_sklearn_classifier(
    classifier: Any, X: Any, y: Any, sample_weight: Any, cost_matrix: Any, pos_label: Any, by: Any, bins: Any
) -> Evaluation:
    class_name = type(classifier).__name__
    if not hasattr(classifier, "classes_"):
        raise InputError(f"model must be a fitted classifier; got a {class_name} without classes_.")
    if y is None:
        raise InputError(f"y is required to evaluate a {class_name}, which is not a Clearwood estimator.")
    data = load_cross_validation_data(X, y, sample_weight, roles=RoleSpec(), progress=Progress())
    target = Column("y", "category", np.asarray(classifier.classes_).tolist())
    label_encoder = LabelEncoder(target)
    indices = np.arange(len(data.labels))
    groups = _assign_groups(data, by, bins)
    # A `by` column that the classifier was not fitted on is not a feature.
    fitted_names = getattr(classifier, "feature_names_in_", data.column_names)
    group_names = {grouping.name for grouping in groups} - set(fitted_names)
    features = _take_native_features(data, indices, group_names)
    y_true = label_encoder.encode(data.take_labels(indices))
    y_pred = label_encoder.encode(from_sequence(np.asarray(classifier.predict(features)), "prediction"))
    probabilities = classifier.predict_proba(features) if hasattr(classifier, "predict_proba") else None

    positive_index = select_positive_index(target, pos_label)
    accumulator = MetricAccumulator(len(target.categories), positive_index)
    accumulator.add_weights(y_true, data.weights)
    accumulator.add_predictions(y_true, y_pred, probabilities, data.weights)
    costs = None if cost_matrix is None else make_cost_matrix(target, cost_matrix)
    result = Evaluation(**accumulator.compute_metrics(label_encoder.classes, costs))
    for grouping, group_indices in groups.items():
        group_accumulator = GroupAccumulator(grouping.name, grouping.labels, positive_index)
        group_accumulator.add_predictions(group_indices, y_true, y_pred, data.weights)
        if probabilities is not None:
            group_accumulator.add_probabilities(group_indices, y_true, probabilities, data.weights)
        result.group_metrics += group_accumulator.compute_metrics(
            has_integer_weights=accumulator.has_integer_weights
        )
    return result


def _assign_groups(data: CrossValidationData, by: Any, bins: Any) -> dict[ColumnGrouping, Array]:
    """Return the grouping of each column of `by`, with the group index of each valid row of `data`."""
    table = to_batch(data.table)
    labels = data.take_labels(np.arange(len(data.labels)))
    batch = LabeledBatch(table.take(data.valid_rows), labels, None, 0, table.n_rows, data.valid_rows)
    groups = {}
    with open_dataset(replace(data.source, path=MemoryTable(table, data.has_feature_names))) as dataset:
        for grouping in make_groupings(dataset, by, bins, (), Progress()):
            groups[grouping] = grouping.assign_rows(batch)
            grouping.check_row_count()
    return groups


def compare(
    models: Any,
    X: Any,
    y: Any,
    *,
    resampling: ResamplingMethod | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    test_size: float | None = None,
    time: Any = None,
    group: Any = None,
    sample_weight: Any = None,
    cost_matrix: Any = None,
    metric: Metric | None = None,
    pos_label: Any = None,
    seed: int = 0,
    verbose: bool = False,
) -> Comparison:
    """Cross-validate several classifiers on the same splits, and test their differences for significance.

    Each split fits a clone of each classifier, so `models` are not modified.

    Parameters
    ----------
    models : classifier, list of classifiers, or dict of {str: classifier}
        Clearwood estimators, or any scikit-learn classifiers or Pipelines. Without a dict, each is named
        by its repr.
    X : DataFrame, array-like, dict, path or Source
        The rows, which must fit in memory.
    y : array-like of shape (n_rows,) or str
        The labels, or the name of their column in `X`.
    resampling : {"cv", "holdout", "loo", "bootstrap", "time", "group"}, default=None
        How to split the rows: stratified k-fold, repeated stratified holdout, leave-one-out (at most
        20,000 rows), the .632 bootstrap, time series cross-validation, or group k-fold. The default is
        the method that `test_size`, `time` or `group` implies, and otherwise "cv". Those three are
        mutually exclusive.
    folds : int, default=None
        The number of folds for "cv" and "group" (default 10), or of test periods for "time" (default 5).
    repeats : int, default=None
        The number of repetitions of "holdout" (default 10), "bootstrap" (default 50), or "cv" and
        "group" (default 1).
    test_size : float, default=None
        The fraction of the rows in the test set of "holdout" (default 0.4).
    time : array-like of shape (n_rows,) or str, default=None
        Each row's time, or the name of that column. Each period is predicted from all earlier periods.
    group : array-like of shape (n_rows,) or str, default=None
        Each row's group, or the name of that column, which is then not a feature. The rows of a group
        stay in one fold.
    sample_weight : array-like of shape (n_rows,) or str, default=None
        The row weights for fitting and scoring, or the name of their column in `X`.
    cost_matrix : dict or array-like of shape (n_classes, n_classes), default=None
        The misclassification costs, as `{true: {predicted: cost}}` or indexed by [true, predicted]. It
        does not affect fitting.
    metric : str, default=None
        The metric by which the models are ranked and tested: "accuracy", "balanced_accuracy", "kappa",
        "expected_cost", "auc", "gini", "ks", "average_precision", "brier_score" or "log_loss". The default
        is "expected_cost" if there is a `cost_matrix`, and otherwise "accuracy".
    pos_label : str, int or bool, default=None
        The positive class for "average_precision". The default is the `pos_label` of the Clearwood
        estimators in `models`, or else the second of two classes. It does not affect fitting.
    seed : int, default=0
        The random seed of the splits.
    verbose : bool, default=False
        Whether to print progress.

    Returns
    -------
    Comparison
        Each model's scores, best first.

    Raises
    ------
    InputError
        If the options conflict, there are too few rows or groups for `folds`, or a fit raises ValueError.

    See Also
    --------
    evaluate : Compute the metrics of one fitted classifier.

    Notes
    -----
    The p-values are from Nadeau and Bengio's corrected t-test, which allows for overlapping training
    sets. They are approximate, and are not adjusted for multiple comparisons.

    Examples
    --------
    >>> import clearwood as cw
    >>> from sklearn.dummy import DummyClassifier
    >>> X, y = cw.datasets.agrawal(1000)
    >>> comparison = cw.compare([cw.TreeClassifier(), DummyClassifier()], X, y, folds=5)
    >>> comparison.best
    'TreeClassifier'
    >>> comparison["DummyClassifier"].p_value < 0.05
    True
    """
    cross_validator = make_cross_validator(
        resampling=resampling,
        folds=folds,
        repeats=repeats,
        test_size=test_size,
        time=time,
        group=group,
        seed=seed,
    )
    classifiers = _validate_classifiers(models)
    progress = PrintedProgress() if verbose else Progress()
    data = load_cross_validation_data(
        X, flatten_target(y), sample_weight, roles=RoleSpec(), progress=progress, time=time, group=group
    )
    if pos_label is None and metric == "average_precision":
        pos_label = _find_common_pos_label(classifiers.values(), data.target)
    fit_functions = {name: _make_fit_function(classifier, data) for name, classifier in classifiers.items()}
    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always", DataNotice)
        comparison = data.compare(
            fit_functions,
            cross_validator,
            cost_matrix=cost_matrix,
            metric=metric,
            pos_label=pos_label,
            progress=progress,
        )
    # Each distinct warning is emitted once, and not for every split.
    warnings_by_message = {str(warning.message): warning for warning in recorded_warnings}
    for warning in warnings_by_message.values():
        warn_caller(warning.message, warning.category)
    return comparison


def _find_common_pos_label(classifiers: Iterable[Any], target: Column) -> Any:
    """Return the `pos_label` that the Clearwood estimators in `classifiers` set, or None if none does."""
    labels_by_code = {
        target.get_code(classifier.pos_label): classifier.pos_label
        for classifier in classifiers
        if isinstance(classifier, BaseClassifier) and classifier.pos_label is not None
    }
    if len(labels_by_code) > 1:
        raise InputError(
            f"The models have different values of pos_label: {format_list(labels_by_code.values())}. "
            "Pass pos_label to compare."
        )
    return next(iter(labels_by_code.values()), None)


def _validate_classifiers(models: Any) -> dict[str, Any]:
    """Return the `models` argument of `compare` as a dict by name. Raise if any is not a classifier."""
    if not isinstance(models, Mapping):
        models = _assign_names([models] if hasattr(models, "fit") else list(models))
    if not models or not all(hasattr(model, "fit") and is_classifier(model) for model in models.values()):
        raise InputError(
            "models must be a nonempty list or dict of classifiers, such as "
            "[cw.TreeClassifier(), cw.TrieClassifier()]."
        )
    return {str(name): model for name, model in models.items()}


def _assign_names(models: list[Any]) -> dict[str, Any]:
    """Name each of `models` by its repr or, if that is long, by its class. Duplicates get a number."""
    models_by_name = {}
    name_counts = Counter[str]()
    for model in models:
        name = " ".join(repr(model).split()).removesuffix("()")
        if len(name) > _MAX_NAME_LENGTH:
            name = type(model).__name__
        name_counts[name] += 1
        if name_counts[name] > 1:
            name = f"{name} {name_counts[name]}"
        models_by_name[name] = model
    return models_by_name


def _take_native_features(
    data: CrossValidationData, indices: Array, excluded_names: Iterable[str] = ()
) -> Any:
    """Return the feature columns of the rows at `indices`, in the type of the user's table."""
    feature_names = set(data.features.names).difference(excluded_names)
    feature_indices = [index for index, name in enumerate(data.column_names) if name in feature_names]
    return select_rows_and_columns(data.table, data.column_names, feature_indices, data.valid_rows[indices])


def _make_fit_function(classifier: Any, data: CrossValidationData) -> FitFunction:
    if not isinstance(classifier, BaseClassifier):
        return _make_sklearn_fit_function(classifier, data)
    roles = data.merge_roles(RoleSpec.from_parameters(vars(classifier)))
    prototype = clone(classifier).set_params(**roles.to_parameters())
    return data.make_fit_function(
        lambda X, y, sample_weight: clone(prototype).fit(X, y, sample_weight).model_, classifier.n_jobs
    )


def _make_sklearn_fit_function(classifier: Any, data: CrossValidationData) -> FitFunction:
    is_pipeline = hasattr(classifier, "steps")
    weight_keyword = f"{classifier.steps[-1][0]}__sample_weight" if is_pipeline else "sample_weight"

    def fit(train_indices: Array) -> FoldModel:
        X = _take_native_features(data, train_indices)
        y = data.classes[data.labels[train_indices]]
        fit_params = {} if data.weights is None else {weight_keyword: data.weights[train_indices]}
        fitted_classifier = clone(classifier).fit(X, y, **fit_params)

        def predict(test_indices: Array) -> Array:
            return data.to_class_indices(fitted_classifier.predict(_take_native_features(data, test_indices)))

        def predict_proba(test_indices: Array) -> Array:
            probabilities = fitted_classifier.predict_proba(_take_native_features(data, test_indices))
            return data.align_probabilities(probabilities, data.to_class_indices(fitted_classifier.classes_))

        has_probabilities = hasattr(fitted_classifier, "predict_proba")
        final_estimator = fitted_classifier[-1] if is_pipeline else fitted_classifier
        return FoldModel(
            predict,
            predict_proba if has_probabilities else None,
            size=_count_leaves(final_estimator),
            size_unit="leaves",
        )

    return fit


def _count_leaves(estimator: Any) -> int | None:
    """Return the total number of leaves of a tree or a tree ensemble, or None for any other `estimator`."""
    members = [estimator, *np.ravel(getattr(estimator, "estimators_", []))]
    return sum(int(member.get_n_leaves()) for member in members if hasattr(member, "get_n_leaves")) or None
