"""Cross-validation of several models on the same splits, and a significance test of their differences."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from clearwood.evaluation.metrics import MetricAccumulator
from clearwood.evaluation.splitters import CrossValidator
from clearwood.exceptions import InputError, format_option, suggest_choice
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress

_SIGNIFICANCE_LEVEL = 0.05
# The .632 bootstrap gives this weight to the out-of-bag score, and the rest to the training score.
_OUT_OF_BAG_WEIGHT = 0.632

# The fields of `Evaluation` by which models can be ranked.
Metric = Literal[
    "accuracy",
    "balanced_accuracy",
    "kappa",
    "expected_cost",
    "auc",
    "gini",
    "ks",
    "average_precision",
    "brier_score",
    "log_loss",
]
METRIC_TITLES: dict[Metric, str] = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "kappa": "Kappa",
    "expected_cost": "Cost",
    "auc": "ROC AUC",
    "gini": "Gini",
    "ks": "KS",
    "average_precision": "Average precision",
    "brier_score": "Brier score",
    "log_loss": "Log loss",
}
_PROBABILITY_METRICS = ("auc", "gini", "ks", "average_precision", "brier_score", "log_loss")
_LOWER_IS_BETTER = ("expected_cost", "brier_score", "log_loss")


@dataclass
class FoldModel:
    """A model that was fitted on the training rows of one split."""

    # Maps row indices to predicted class indices, with -1 for a class that is not among the labels.
    predict: Callable[[Array], Array]
    # Maps row indices to probabilities, (rows, all classes). None if the model gives no probabilities.
    predict_proba: Callable[[Array], Array] | None
    size: int | None = None
    size_unit: str = ""


# Fits a model on the rows with the given indices.
type FitFunction = Callable[[Array], FoldModel]


@dataclass
class CrossValidationResult:
    """One model's scores in a `Comparison`.

    Attributes
    ----------
    name : str
        The model's name.
    accuracy : float
        The mean of `scores`.
    std : float
        The sample standard deviation of `scores`, or 0 for a single split.
    cost : float or None
        The mean misclassification cost per row, or None without a cost matrix.
    size : float or None
        The mean size of the fitted models, or None if it is unknown.
    unit : str
        The unit of `size`: "leaves" or "cases".
    fit_seconds, predict_seconds : float
        The mean times per split.
    scores : list of float
        The accuracy on each split.
    metric_mean, metric_std : float
        The mean and the sample standard deviation of `metric_scores`.
    metric_scores : list of float
        The comparison's `metric` on each split where it is defined.
    p_value : float or None
        The p-value of the difference from the best model, by Nadeau and Bengio's corrected t-test.
        None for the best model, and for a single split.
    within_noise : bool
        Whether the difference from the best model is not significant: `p_value >= 0.05`.
    """

    name: str
    accuracy: float
    std: float
    cost: float | None
    size: float | None
    unit: str
    fit_seconds: float
    predict_seconds: float
    scores: list[float]
    metric_mean: float
    metric_std: float
    metric_scores: list[float]
    p_value: float | None = None

    @property
    def within_noise(self) -> bool:
        return self.p_value is not None and self.p_value >= _SIGNIFICANCE_LEVEL


class _SplitScores(NamedTuple):
    """One model's scores on one split. A value that is unknown or undefined is NaN."""

    accuracy: float
    cost: float
    metric_score: float
    size: float
    fit_seconds: float
    predict_seconds: float


def resolve_metric(metric: Metric | None, *, has_costs: bool) -> Metric:
    """Validate the `metric` parameter of `compare`, and return it or its default."""
    if metric is None:
        return "expected_cost" if has_costs else "accuracy"
    if not isinstance(metric, str) or metric not in METRIC_TITLES:
        raise InputError(f"metric cannot be {metric!r}. {suggest_choice(metric, list(METRIC_TITLES))}")
    if metric == "expected_cost" and not has_costs:
        raise InputError(f"{format_option('metric', metric)} requires {format_option('cost_matrix')}.")
    return metric


@dataclass(frozen=True, kw_only=True)
class Scorer:
    """Scores fitted models on rows of one table. `labels` has class indices."""

    labels: Array
    weights: Array | None
    n_classes: int
    positive_index: int | None
    costs: Array | None
    metric: Metric

    def score_model(self, name: str, model: FoldModel, indices: Array, fit_seconds: float) -> _SplitScores:
        start_time = time.perf_counter()
        y_pred = model.predict(indices)
        predict_seconds = time.perf_counter() - start_time
        y_true = self.labels[indices].astype(np.int64)
        weights = None if self.weights is None else self.weights[indices]
        # These two need no confusion matrix, whose size is quadratic in the number of classes.
        accuracy = float(np.average(y_pred == y_true, weights=weights))
        cost = (
            math.nan if self.costs is None else float(np.average(self.costs[y_true, y_pred], weights=weights))
        )
        metric_score = {"accuracy": accuracy, "expected_cost": cost}.get(self.metric)
        if metric_score is None:
            metric_score = self._compute_metric(name, model, indices, y_pred)
        size = math.nan if model.size is None else model.size
        return _SplitScores(accuracy, cost, metric_score, size, fit_seconds, predict_seconds)

    def _compute_metric(self, name: str, model: FoldModel, indices: Array, y_pred: Array) -> float:
        if y_pred.min() < 0:
            raise InputError(f"{name} predicted a label that is not one of the classes.")
        probabilities = None
        if self.metric in _PROBABILITY_METRICS:
            if model.predict_proba is None:
                raise InputError(
                    f"metric={self.metric!r} needs probabilities, but {name} has no predict_proba."
                )
            probabilities = model.predict_proba(indices)
        y_true = self.labels[indices].astype(np.int64)
        weights = None if self.weights is None else self.weights[indices]
        accumulator = MetricAccumulator(self.n_classes, self.positive_index)
        accumulator.add_weights(y_true, weights)
        accumulator.add_predictions(y_true, y_pred, probabilities, weights)
        score = accumulator.compute_scores(range(self.n_classes), None)[self.metric]
        return math.nan if score is None else score


def cross_validate(
    fit_functions: Mapping[str, FitFunction],
    cross_validator: CrossValidator,
    scorer: Scorer,
    *,
    split_keys: Array | None,
    progress: Progress,
) -> list[CrossValidationResult]:
    """Score each of `fit_functions` on the same splits, and return the results, best first.

    For `split_keys`, see `CrossValidator.iter_splits`.
    """
    split_scores: dict[str, list[_SplitScores]] = {name: [] for name in fit_functions}
    size_units = {}
    test_train_ratios = []
    splits = cross_validator.iter_splits(scorer.labels, split_keys)
    for split_number, (train_indices, test_indices) in enumerate(splits, start=1):
        test_train_ratios.append(len(test_indices) / len(train_indices))
        for name, fit in fit_functions.items():
            progress.report_step(f"Split {split_number:,}: {name}")
            start_time = time.perf_counter()
            try:
                model = fit(train_indices)
            except ValueError as error:
                raise InputError(f"{name} failed on split {split_number}: {error}") from error
            fit_seconds = time.perf_counter() - start_time
            split_scores[name].append(scorer.score_model(name, model, test_indices, fit_seconds))
            size_units[name] = model.size_unit

    if cross_validator.resampling == "bootstrap":
        all_indices = np.arange(len(scorer.labels))
        for name, fit in fit_functions.items():
            training_scores = scorer.score_model(name, fit(all_indices), all_indices, math.nan)
            split_scores[name] = [_apply_632_rule(scores, training_scores) for scores in split_scores[name]]

    metric_scores = _select_defined_scores(split_scores, scorer.metric, progress)
    sign = 1 if scorer.metric in _LOWER_IS_BETTER else -1
    ranked_names = sorted(metric_scores, key=lambda name: sign * metric_scores[name].mean())
    best_name = ranked_names[0]
    results = []
    for name in ranked_names:
        differences = metric_scores[name] - metric_scores[best_name]
        p_value = None
        if name != best_name and len(differences) > 1:
            p_value = _compute_p_value(differences, float(np.mean(test_train_ratios)))
        results.append(
            _summarize_scores(name, split_scores[name], metric_scores[name], size_units[name], p_value)
        )
    return results


def _select_defined_scores(
    split_scores: Mapping[str, list[_SplitScores]], metric: Metric, progress: Progress
) -> dict[str, Array]:
    """Return each model's `metric` on the splits where it is defined for all of them."""
    matrix = np.array([[scores.metric_score for scores in row] for row in split_scores.values()])
    is_defined = ~np.isnan(matrix).any(axis=0)
    if not is_defined.any():
        raise InputError(
            f"{format_option('metric', metric)} is undefined on every split, because each test set has only "
            "one class. Use larger test sets, or another metric."
        )
    if not is_defined.all():
        progress.warn(
            f"{metric} leaves out {int((~is_defined).sum()):,} of {len(is_defined):,} splits, "
            "whose test set has only one class."
        )
    return dict(zip(split_scores, matrix[:, is_defined], strict=True))


def _apply_632_rule(out_of_bag: _SplitScores, training: _SplitScores) -> _SplitScores:
    def combine(out_of_bag_score: float, training_score: float) -> float:
        return _OUT_OF_BAG_WEIGHT * out_of_bag_score + (1 - _OUT_OF_BAG_WEIGHT) * training_score

    return out_of_bag._replace(
        accuracy=combine(out_of_bag.accuracy, training.accuracy),
        cost=combine(out_of_bag.cost, training.cost),
        metric_score=combine(out_of_bag.metric_score, training.metric_score),
    )


def _summarize_scores(
    name: str, split_scores: list[_SplitScores], metric_scores: Array, size_unit: str, p_value: float | None
) -> CrossValidationResult:
    means = _SplitScores(*np.mean(split_scores, axis=0).tolist())
    accuracies = np.array([scores.accuracy for scores in split_scores])
    return CrossValidationResult(
        name=name,
        accuracy=means.accuracy,
        std=_compute_std(accuracies),
        cost=None if math.isnan(means.cost) else means.cost,
        size=None if math.isnan(means.size) else means.size,
        unit=size_unit,
        fit_seconds=means.fit_seconds,
        predict_seconds=means.predict_seconds,
        scores=accuracies.tolist(),
        metric_mean=float(metric_scores.mean()),
        metric_std=_compute_std(metric_scores),
        metric_scores=metric_scores.tolist(),
        p_value=p_value,
    )


def _compute_std(scores: Array) -> float:
    return float(scores.std(ddof=1)) if len(scores) > 1 else 0.0


def _compute_p_value(differences: Array, test_train_ratio: float) -> float:
    """Return the two-sided p-value of Nadeau and Bengio's t-test on two models' per-split `differences`.

    `test_train_ratio`, the test size over the training size, corrects for overlapping training sets.
    """
    from scipy.special import stdtr

    if not differences.any():
        return 1.0
    standard_error = math.sqrt(differences.var(ddof=1) * (1 / len(differences) + test_train_ratio))
    if not standard_error:
        return 0.0
    return float(2 * stdtr(len(differences) - 1, -abs(differences.mean()) / standard_error))
