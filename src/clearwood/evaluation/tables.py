"""Metrics formatted as tables of text, for a terminal, a notebook or the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from clearwood.data.values import Category
from clearwood.evaluation.comparison import METRIC_TITLES, CrossValidationResult, Metric
from clearwood.evaluation.metrics import Metrics
from clearwood.exceptions import truncate_text
from clearwood.export.formatting import format_percentage, format_row_count, format_table, quote_value
from clearwood.utils.arrays import Array

_MAX_ROWS = 15
_MAX_CLASS_ROWS = 30
_MAX_ERROR_ROWS = 10
_MAX_THRESHOLD_LENGTH = 8
_MAX_CONFUSION_MATRIX_CLASSES = 12
JSON_HINT = "The JSON output of evaluate has all of them."


@dataclass(frozen=True, kw_only=True)
class ResultTable:
    """A table of unescaped text. The first `n_left_aligned` columns align left, and the others right."""

    title: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]]
    note: str = ""
    n_left_aligned: int = 1

    def to_text(self) -> str:
        rows = [self.header, *self.rows] if self.header else self.rows
        parts = [self.title, format_table(rows, self.n_left_aligned), self.note]
        return "\n".join(part for part in parts if part)


def format_class(label: Category, max_length: int = 40) -> str:
    return truncate_text(quote_value(label), max_length)


def format_rate(rate: float | None) -> str:
    return "-" if rate is None else format_percentage(rate)


def format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:,.3f}"


def format_weight(weight: float) -> str:
    """Format a sum of sample weights: as an integer, unless it is fractional and below 100."""
    return f"{weight:,.0f}" if weight % 1 == 0 or weight >= 100 else f"{weight:.3g}"


def format_interval(interval: tuple[float, float]) -> str:
    low, high = interval
    return f"{low:.1%} to {high:.1%}"


def describe_auc(metrics: Metrics) -> str:
    if metrics.auc_interval is None:
        return "0.5 is chance, and 1 is perfect"
    low, high = map(format_metric, metrics.auc_interval)
    return f"95% confidence interval {low} to {high}"


def _describe_average_precision(metrics: Metrics) -> str:
    if not metrics.thresholds or metrics.pos_label is None:
        return "1 is perfect"
    positive_rate = (
        metrics.confusion[metrics.classes.index(metrics.pos_label)].sum() / metrics.confusion.sum()
    )
    return f"of {format_class(metrics.pos_label, 20)}: {positive_rate:.3f} is chance, and 1 is perfect"


def make_summary_table(metrics: Metrics) -> ResultTable:
    interval = format_interval(metrics.accuracy_interval)
    rows = [
        ["Accuracy", format_rate(metrics.accuracy), f"95% confidence interval {interval}"],
        [
            "Majority baseline",
            format_rate(metrics.majority_accuracy),
            "predicting these rows' most frequent class",
        ],
        ["Balanced accuracy", format_rate(metrics.balanced_accuracy), "the mean recall of the classes"],
        ["Cohen's kappa", format_metric(metrics.kappa), "0 is chance, and 1 is perfect"],
        ["ROC AUC", format_metric(metrics.auc), describe_auc(metrics)],
        ["Gini coefficient", format_metric(metrics.gini), "2 x AUC - 1: 0 is chance, and 1 is perfect"],
        ["KS statistic", format_metric(metrics.ks), "the maximum of TPR - FPR over all thresholds"],
        ["Average precision", format_metric(metrics.average_precision), _describe_average_precision(metrics)],
        ["Brier score", format_metric(metrics.brier_score), "the probabilities' mean squared error"],
        ["Log loss", format_metric(metrics.log_loss), "lower is better"],
    ]
    if metrics.expected_cost is not None:
        rows.append(["Expected cost", format_metric(metrics.expected_cost), "per row"])
        rows.append(
            ["Baseline cost", format_metric(metrics.baseline_cost), "always predicting the cheapest class"]
        )
    return ResultTable(title=f"Metrics on {format_row_count(metrics.rows)}", rows=rows, n_left_aligned=3)


def make_class_table(metrics: Metrics) -> ResultTable:
    class_indices, note = _select_largest_classes(metrics, _MAX_CLASS_ROWS)
    rows = []
    for class_index in class_indices:
        label = metrics.classes[class_index]
        rows.append(
            [
                format_class(label),
                format_weight(metrics.confusion[class_index].sum()),
                format_rate(metrics.precision[label]),
                format_rate(metrics.recall[label]),
            ]
        )
    return ResultTable(
        title="Metrics by class", header=["Class", "Rows", "Precision", "Recall"], rows=rows, note=note
    )


def make_confusion_table(metrics: Metrics) -> ResultTable:
    class_indices, note = select_confusion_classes(metrics, _MAX_CONFUSION_MATRIX_CLASSES)
    names = [format_class(metrics.classes[index], 16) for index in class_indices]
    rows = [
        [name, *map(format_weight, metrics.confusion[class_index, class_indices].tolist())]
        for name, class_index in zip(names, class_indices, strict=True)
    ]
    return ResultTable(title="Confusion matrix", header=["True \\ predicted", *names], rows=rows, note=note)


def select_confusion_classes(metrics: Metrics, max_classes: int) -> tuple[list[int], str]:
    """Return the sorted indices of at most `max_classes` classes, and a note if there are more.

    They are the classes of the most frequent errors, and then the most frequent classes.
    """
    n_classes = len(metrics.classes)
    if n_classes <= max_classes:
        return list(range(n_classes)), ""
    error_pairs = _rank_errors(metrics.confusion)[: max_classes**2]
    by_frequency = np.argsort(-metrics.confusion.sum(axis=1), kind="stable")
    ranked_indices = dict.fromkeys([*error_pairs.ravel().tolist(), *by_frequency.tolist()])
    note = f"{max_classes} of {n_classes:,} classes, chosen to show the most frequent errors."
    return sorted(islice(ranked_indices, max_classes)), note


def _rank_errors(confusion: Array) -> Array:
    """Return the (true class, predicted class) pairs that have errors, shape (n, 2), by descending count."""
    pairs = np.argwhere(confusion)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return pairs[np.argsort(-confusion[pairs[:, 0], pairs[:, 1]], kind="stable")]


def make_error_tables(metrics: Metrics) -> list[ResultTable]:
    """Return a table of the most frequent errors, or no table if there are two classes or no errors."""
    pairs = _rank_errors(metrics.confusion)
    if len(metrics.classes) <= 2 or not len(pairs):
        return []
    counts = metrics.confusion[pairs[:, 0], pairs[:, 1]]
    fractions = counts / counts.sum()
    rows = [
        [
            format_class(metrics.classes[true_index]),
            format_class(metrics.classes[predicted_index]),
            format_weight(counts[index]),
            format_rate(fractions[index]),
        ]
        for index, (true_index, predicted_index) in enumerate(pairs[:_MAX_ERROR_ROWS].tolist())
    ]
    note = ""
    if len(rows) < len(pairs):
        coverage = format_rate(fractions[: len(rows)].sum())
        note = f"{len(rows)} of {len(pairs):,} pairs of classes, with {coverage} of the errors."
    header = ["True class", "Predicted class", "Rows", "Of all errors"]
    return [ResultTable(title="Most frequent errors", header=header, rows=rows, note=note, n_left_aligned=2)]


def _select_largest_classes(metrics: Metrics, max_classes: int) -> tuple[list[int], str]:
    """Return the sorted indices of the `max_classes` most frequent classes, and a note if there are more."""
    by_frequency = np.argsort(-metrics.confusion.sum(axis=1), kind="stable")
    note = ""
    if len(metrics.classes) > max_classes:
        note = f"The {max_classes} most frequent of {len(metrics.classes):,} classes."
    return np.sort(by_frequency[:max_classes]).tolist(), note


def make_threshold_table(metrics: Metrics) -> ResultTable:
    """List an even sample of `metrics.thresholds`, which must not be empty, and the lowest-cost one."""
    assert metrics.pos_label is not None
    n_thresholds = len(metrics.thresholds)
    best_point = min(metrics.thresholds, key=lambda point: point.cost)
    displayed_indices = _sample_threshold_indices([point.threshold for point in metrics.thresholds])
    has_costs = metrics.expected_cost is not None
    rows = [
        [
            repr(point.threshold),
            format_rate(point.flag_rate),
            format_weight(point.true_positives),
            format_weight(point.false_positives),
            format_weight(point.false_negatives),
            format_rate(point.precision),
            format_rate(point.recall),
            format_metric(point.cost) if has_costs else format_rate(point.cost),
            "best" if point is best_point else "",
        ]
        for index, point in enumerate(metrics.thresholds)
        if index in displayed_indices or point is best_point
    ]
    note = "Flagged: predicted positive. TP: true positives. FP: false positives. FN: false negatives."
    if len(rows) < n_thresholds:
        note += f"\n{len(rows)} of {n_thresholds:,} thresholds. {JSON_HINT}"
    return ResultTable(
        title=f"Decision thresholds for the positive class {quote_value(metrics.pos_label)}",
        header=[
            "Threshold",
            "Flagged",
            "TP",
            "FP",
            "FN",
            "Precision",
            "Recall",
            "Cost" if has_costs else "Error",
            "",
        ],
        rows=rows,
        note=note,
    )


def _sample_threshold_indices(thresholds: Sequence[float]) -> set[int]:
    """Return up to _MAX_ROWS evenly spaced indices, of thresholds with few digits if there are enough."""
    indices = np.flatnonzero([len(repr(threshold)) <= _MAX_THRESHOLD_LENGTH for threshold in thresholds])
    if len(indices) < _MAX_ROWS:
        indices = np.arange(len(thresholds))
    return set(indices[np.linspace(0, len(indices) - 1, _MAX_ROWS).round().astype(int)].tolist())


def make_lift_table(metrics: Metrics) -> ResultTable:
    """List `metrics.decile_metrics`, which must not be empty."""
    assert metrics.pos_label is not None
    rows = [
        [
            str(decile.decile),
            format_rate(decile.min_probability),
            format_weight(decile.positives),
            format_rate(decile.positive_rate),
            f"{decile.lift:.2f}",
            f"{decile.cumulative_lift:.2f}",
            format_rate(decile.cumulative_recall),
        ]
        for decile in metrics.decile_metrics
    ]
    return ResultTable(
        title=f"Lift by decile of the probability of {quote_value(metrics.pos_label)}",
        header=[
            "Decile",
            "Minimum probability",
            "Positives",
            "Rate",
            "Lift",
            "Cumulative lift",
            "Cumulative recall",
        ],
        rows=rows,
        note="Lift: the rate of positives over that of all rows. Tied rows are split between deciles.",
    )


def make_leaf_table(metrics: Metrics) -> ResultTable:
    largest_leaves = sorted(metrics.leaves, key=lambda leaf: -leaf.rows)[:_MAX_ROWS]
    rows = [
        [
            str(leaf.leaf),
            format_class(leaf.prediction, 30),
            format_weight(leaf.training_rows),
            format_rate(leaf.training_rate),
            format_weight(leaf.rows),
            format_rate(leaf.rate),
            format_interval(leaf.interval),
        ]
        for leaf in largest_leaves
    ]
    n_leaves = len(metrics.leaves)
    return ResultTable(
        title="Accuracy by leaf",
        header=["Leaf", "Prediction", "Training rows", "Accuracy", "Scored rows", "Accuracy", "95% interval"],
        rows=rows,
        note=f"The {_MAX_ROWS} largest of {n_leaves:,} leaves. {JSON_HINT}" if n_leaves > _MAX_ROWS else "",
        n_left_aligned=2,
    )


def make_comparison_table(
    title: str, results: Sequence[CrossValidationResult], majority_accuracy: float, metric: Metric
) -> ResultTable:
    has_costs = results[0].cost is not None
    has_metric_columns = metric not in ("accuracy", "expected_cost")
    header = ["Method", *([METRIC_TITLES[metric], "Std"] if has_metric_columns else []), "Accuracy", "Std"]
    if has_costs:
        header.append("Cost")
    header += ["Size", "Fit time", "Predict time", "Difference from the best"]
    rows = []
    for result in results:
        row = [result.name]
        if has_metric_columns:
            row += [format_metric(result.metric_mean), format_metric(result.metric_std)]
        row += [format_rate(result.accuracy), f"{result.std:.1%}"]
        if has_costs:
            row.append(format_metric(result.cost))
        row += [
            "-" if result.size is None else f"{result.size:,.0f} {result.unit}",
            f"{result.fit_seconds:.3f} s",
            f"{result.predict_seconds:.3f} s",
            _format_significance(result),
        ]
        rows.append(row)
    note = f"The majority baseline is {majority_accuracy:.1%}. Std is the standard deviation across splits."
    if metric != "accuracy":
        note = f"Ranked and tested by {metric}. {note}"
    if len(results[0].metric_scores) < 2:
        note += " A significance test needs at least 2 splits."
    return ResultTable(title=title, header=header, rows=rows, note=note)


def _format_significance(result: CrossValidationResult) -> str:
    if result.p_value is None:
        return ""
    conclusion = "not significant" if result.within_noise else "significantly worse"
    return f"{conclusion} (p = {result.p_value:.2g})"
