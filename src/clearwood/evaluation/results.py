"""The results of `evaluate` and `compare`, with their text, notebook and JSON forms."""

import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from clearwood.evaluation.comparison import CrossValidationResult, Metric
from clearwood.evaluation.group_tables import make_group_tables
from clearwood.evaluation.metrics import Metrics
from clearwood.evaluation.tables import (
    ResultTable,
    make_class_table,
    make_comparison_table,
    make_confusion_table,
    make_error_tables,
    make_leaf_table,
    make_lift_table,
    make_summary_table,
    make_threshold_table,
)
from clearwood.evaluation.templating import get_environment
from clearwood.exceptions import format_count
from clearwood.utils.forking import check_polars_threads

if TYPE_CHECKING:
    import polars as pl


class ResultDisplayMixin(ABC):
    """Displays a result as tables, in a terminal and in a notebook, and serializes it as JSON."""

    @abstractmethod
    def _make_tables(self) -> list[ResultTable]: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    def to_json(self) -> str:
        """Return `to_dict()` as JSON text, as the command's `--json` prints it."""
        return json.dumps(self.to_dict(), ensure_ascii=False)

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame of one row, with the attributes that are single values."""
        return _to_scalar_frame([self.to_dict()])

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text() for table in self._make_tables())

    def _repr_html_(self) -> str:
        return get_environment().get_template("notebook.html.jinja").render(tables=self._make_tables())


@dataclass(repr=False)
class Evaluation(Metrics, ResultDisplayMixin):
    """The metrics of a classifier on one dataset, as `clearwood.evaluate` returns them.

    It displays as tables in a terminal and in a notebook. Metrics are weighted by `sample_weight`, and
    a metric that is undefined on the data is None.

    Attributes
    ----------
    classes : list
        The model's classes, followed by any classes in `y` that were unseen in training.
    pos_label : class label or None
        The positive class. With more than two classes, it is None unless `pos_label` was set.
    rows : float
        The number of rows with a nonzero weight or, for integer weights, the sum of the weights.
    accuracy : float
        The fraction of correct predictions.
    accuracy_interval : (float, float)
        The 95% Wilson confidence interval of `accuracy`. With non-integer weights, it uses the
        effective sample size.
    majority_accuracy : float
        The baseline: the accuracy of always predicting the most frequent class in `y`.
    balanced_accuracy : float
        The mean recall of the classes in `y`, which suits imbalanced data.
    kappa : float or None
        Cohen's kappa.
    precision, recall : dict of {class: float or None}
        The precision and the recall (true positive rate) of each class.
    confusion : ndarray of shape (n_classes, n_classes)
        The confusion matrix, indexed by [true class, predicted class] in the order of `classes`.
    log_loss : float or None
        The mean negative log-likelihood. None if the model has no `predict_proba`.
    brier_score : float or None
        The mean squared error of the positive class's probability or, with more than two classes, its sum
        over all classes.
    auc : float or None
        The area under the ROC curve. With more than two classes, it is the one-vs-rest macro average.
        It is exact for up to 4 million / n_classes distinct scores, and uses rounded scores beyond that.
    auc_interval : (float, float) or None
        For binary classification, DeLong's 95% confidence interval of `auc`, on the logit scale. It needs
        two rows of each class.
    gini, ks, average_precision : float or None
        The Gini coefficient `2 * auc - 1`, the Kolmogorov-Smirnov statistic, and the average precision.
        With more than two classes, each is the one-vs-rest macro average.
    expected_cost : float or None
        The mean misclassification cost per row, or None without a cost matrix. A class that was unseen
        in training has the maximum cost.
    baseline_cost : float or None
        The lowest `expected_cost` of always predicting one class, or None without a cost matrix.
    thresholds : list of ThresholdMetrics
        For binary classification, the `threshold`, `flag_rate`, `precision`, `recall`, `cost`,
        `true_positives`, `false_positives` and `false_negatives` at each achievable decision threshold,
        subsampled to about 1,000.
    lift : polars.DataFrame or None
        The lift table of `pos_label`. Each `decile` of the rows, from the highest probability down, has its
        `min_probability`, `rows`, `positives`, `positive_rate`, `lift`, `cumulative_lift` and
        `cumulative_recall`. Here `rows` and `positives` are total weights.
    groups : polars.DataFrame or None
        With `by`, a row for each group: `column`, `group` (text, or null for missing values), `rows`,
        `positive_rate`, `selection_rate` (the fraction predicted positive), `selection_ratio` (to the
        column's highest), `accuracy`, `false_positive_rate`, `false_negative_rate`, `precision` and `auc`.
        Each metric's 95% confidence interval is in NAME_low and NAME_high. All metrics except `accuracy`
        need a positive class.
    leaves : list of LeafMetrics
        For a Clearwood tree, each `leaf` with its `prediction`, its accuracy on these rows (`rows`,
        `rate`, `interval`) and its accuracy in training (`training_rows`, `training_rate`).
    roc : dict of {class: list of (float, float)}
        The one-vs-rest ROC curves, as (false positive rate, true positive rate) points. A binary
        classifier has only the positive class's.
    calibration : dict of {class: list of (float, float, float)}
        The calibration curves, as (mean predicted probability, fraction of positives, total weight) for
        each nonempty bin of 10.
    fingerprint : str or None
        A hash of the evaluated rows. Only the report computes it.

    Examples
    --------
    >>> import clearwood as cw
    >>> tree = cw.TreeClassifier().fit({"age": [20, 60] * 50}, ["no", "yes"] * 50)
    >>> result = cw.evaluate(tree, {"age": [20, 20, 60, 60]}, ["no", "yes", "yes", "yes"])
    >>> result.confusion.tolist()
    [[1, 0], [1, 2]]
    >>> result.precision
    {'no': 0.5, 'yes': 1.0}
    >>> result.to_dict()["accuracy"]
    0.75
    """

    @property
    def lift(self) -> pl.DataFrame | None:
        return _to_frame(list(map(asdict, self.decile_metrics)))

    @property
    def groups(self) -> pl.DataFrame | None:
        return _to_frame([group.to_dict() for group in self.group_metrics])

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes by name, as built-in Python values. A frame is a list of its rows."""
        values = asdict(replace(self, group_metrics=[]))
        del values["group_metrics"]
        values["confusion"] = self.confusion.tolist()
        values["lift"] = values.pop("decile_metrics")
        values["groups"] = [group.to_dict() for group in self.group_metrics]
        return values

    def _make_tables(self) -> list[ResultTable]:
        tables = [make_summary_table(self), make_class_table(self), make_confusion_table(self)]
        tables += make_error_tables(self)
        if self.thresholds:
            tables.append(make_threshold_table(self))
        if self.decile_metrics:
            tables.append(make_lift_table(self))
        if self.leaves:
            tables.append(make_leaf_table(self))
        return tables + make_group_tables(self)


def _to_frame(rows: list[dict[str, Any]]) -> pl.DataFrame | None:
    """Return `rows` as a frame whose dtypes do not depend on which values are None."""
    if not rows:
        return None
    import polars as pl

    check_polars_threads()
    dtypes = {"column": pl.String, "group": pl.String, "decile": pl.Int64}
    return pl.DataFrame(rows, {name: dtypes.get(name, pl.Float64) for name in rows[0]})


@dataclass(repr=False)
class Comparison(ResultDisplayMixin):
    """The cross-validation scores of several classifiers, as `clearwood.compare` returns them.

    It displays as a table in a terminal and in a notebook. `comparison[name]` is one model's result.

    Attributes
    ----------
    resampling : str
        A description of the splits.
    rows : int
        The number of rows that have a label and a weight.
    majority_accuracy : float
        The baseline: the accuracy of always predicting the most frequent class.
    results : list of CrossValidationResult
        Each model's `name`, `accuracy`, `std`, `cost`, `size`, `unit`, `fit_seconds`, `predict_seconds`,
        `scores`, `metric_mean`, `metric_std`, `metric_scores`, `p_value` and `within_noise`. The best
        model is first.
    metric : str
        The metric by which the models are ranked and tested.
    best : str
        The name of the best model.

    Examples
    --------
    >>> import clearwood as cw
    >>> from sklearn.dummy import DummyClassifier
    >>> models = {"tree": cw.TreeClassifier(), "dummy": DummyClassifier()}
    >>> comparison = cw.compare(models, [[20], [60]] * 50, ["no", "yes"] * 50, folds=5)
    >>> comparison.resampling
    'stratified cross-validation, 5 folds'
    >>> [(result.name, result.accuracy) for result in comparison.results]
    [('tree', 1.0), ('dummy', 0.5)]
    >>> comparison["tree"].size, comparison["tree"].unit
    (2.0, 'leaves')
    """

    resampling: str
    rows: int
    majority_accuracy: float
    results: list[CrossValidationResult]
    metric: Metric

    def __getitem__(self, name: str) -> CrossValidationResult:
        return {result.name: result for result in self.results}[name]

    @property
    def best(self) -> str:
        return self.results[0].name

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes except `best` by name, as built-in Python values."""
        results = [asdict(result) | {"within_noise": result.within_noise} for result in self.results]
        return asdict(self) | {"results": results}

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame with a row for each model, without its scores on each split."""
        return _to_scalar_frame(self.to_dict()["results"])

    def _make_tables(self) -> list[ResultTable]:
        title = f"{format_count(self.rows, 'row')}, by {self.resampling}"
        return [make_comparison_table(title, self.results, self.majority_accuracy, self.metric)]


def _to_scalar_frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    import polars as pl

    names = [name for name, value in rows[0].items() if not isinstance(value, list | tuple | dict)]
    return pl.DataFrame({name: [row[name] for row in rows] for name in names}, strict=False)
