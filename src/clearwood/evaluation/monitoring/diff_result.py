"""The result of `diff_models`, with its frames and its text, notebook and JSON forms."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import polars as pl

from clearwood.evaluation.monitoring.node_paths import PathFormatter
from clearwood.evaluation.monitoring.paired_metrics import MetricDifference
from clearwood.evaluation.monitoring.split_diff import SplitChange, format_node, iter_split_changes
from clearwood.evaluation.results import ResultDisplayMixin
from clearwood.evaluation.tables import ResultTable, format_class, format_metric, format_rate, format_weight
from clearwood.exceptions import truncate_text
from clearwood.export.formatting import format_row_count

_MAX_TABLE_ROWS = 10
_MAX_SEGMENT_ROWS = 5
_MAX_CONDITION_LENGTH = 300
_MAX_SPLIT_LENGTH = 45
_PREDICTION_COLUMNS = ["old_prediction", "new_prediction"]
_SPLIT_SCHEMA = {
    "change": pl.String,
    "old_node": pl.Int64,
    "new_node": pl.Int64,
    "old": pl.String,
    "new": pl.String,
    "path": pl.String,
}


@dataclass(repr=False, eq=False, kw_only=True)
class ModelDiff(ResultDisplayMixin):
    """The differences between two models on the same rows, as `clearwood.diff_models` returns them.

    It displays as tables in a terminal and in a notebook. Counts and metrics are weighted by
    `sample_weight`.

    Attributes
    ----------
    rows, n_changed : float
        The total weight of all rows, and of those whose predicted class changes.
    change_rate : float
        `n_changed` divided by `rows`.
    accuracy, auc : MetricDifference or None
        The metric's `old` and `new` values, their `difference` and its 95% confidence `interval`. None
        without labels. With more than two classes, the AUC is the one-vs-rest macro average.
    expected_cost : MetricDifference or None
        The mean cost per row, under the `cost_matrix` of the new model, or else of the old one. None if
        neither has one, or without labels.
    changed_rows : polars.DataFrame
        Each `row` that changes, by its index from 0, with its `old_prediction` and `new_prediction`. For two
        classes, `old_probability` and `new_probability` are of the new model's positive class.
    transitions : polars.DataFrame
        The changed `rows` by `old_prediction` and `new_prediction`. With labels, `old_correct` and
        `new_correct` count those that each model classifies correctly.
    segments : polars.DataFrame
        The same by `old_leaf` and `new_leaf` too, with their `old_condition` and `new_condition`. A trie has
        neither.
    splits : polars.DataFrame
        Each `change` between two trees, from the root down: `old_node` and `new_node`, the split or
        prediction of each as `old` and `new`, and the `path` to it in the new tree. Empty for a trie.

    Examples
    --------
    >>> import clearwood as cw
    >>> X = {"age": [20, 40, 60] * 50}
    >>> old = cw.TreeClassifier().fit(X, ["no", "no", "yes"] * 50)
    >>> new = cw.TreeClassifier().fit(X, ["no", "yes", "yes"] * 50)
    >>> diff = cw.diff_models(old, new, X)
    >>> diff.transitions.rows()
    [('no', 'yes', 50.0)]
    >>> diff.splits.select("change", "old", "new").rows()
    [('threshold', 'age <= 50', 'age <= 30')]
    """

    rows: float
    accuracy: MetricDifference | None
    auc: MetricDifference | None
    expected_cost: MetricDifference | None
    changed_rows: pl.DataFrame | None  # None on the command line, which streams them
    _changes: pl.DataFrame  # the columns of `segments` except the conditions, not yet grouped
    _old_tree: PathFormatter | None
    _new_tree: PathFormatter | None

    @property
    def n_changed(self) -> float:
        return float(self._changes["rows"].sum())

    @property
    def change_rate(self) -> float:
        return self.n_changed / self.rows

    @cached_property
    def transitions(self) -> pl.DataFrame:
        return self._group_changes(_PREDICTION_COLUMNS)

    @cached_property
    def segments(self) -> pl.DataFrame:
        return self._add_conditions(self._leaf_pairs)

    @cached_property
    def splits(self) -> pl.DataFrame:
        return self._format_split_changes(self._split_changes)

    @property
    def _trees(self) -> dict[str, PathFormatter]:
        trees = {"old": self._old_tree, "new": self._new_tree}
        return {prefix: tree for prefix, tree in trees.items() if tree}

    @cached_property
    def _leaf_pairs(self) -> pl.DataFrame:
        return self._group_changes([*(f"{prefix}_leaf" for prefix in self._trees), *_PREDICTION_COLUMNS])

    @cached_property
    def _split_changes(self) -> list[SplitChange]:
        return list(iter_split_changes(*self._trees.values())) if len(self._trees) == 2 else []

    def _group_changes(self, keys: list[str]) -> pl.DataFrame:
        totals = self._changes.group_by(keys).agg(pl.col("^(rows|.*_correct)$").sum())
        return totals.sort(-pl.col("rows"), *keys)

    def _add_conditions(self, leaf_pairs: pl.DataFrame) -> pl.DataFrame:
        return leaf_pairs.with_columns(
            pl.Series(
                f"{prefix}_condition", list(map(tree.format_path, leaf_pairs[f"{prefix}_leaf"])), pl.String
            )
            for prefix, tree in self._trees.items()
        )

    def _format_split_changes(self, changes: list[SplitChange]) -> pl.DataFrame:
        trees = self._trees
        rows = [
            (
                *change,
                format_node(trees["old"], change.old_node, change.change),
                format_node(trees["new"], change.new_node, change.change),
                trees["new"].format_path(change.new_node),
            )
            for change in changes
        ]
        return pl.DataFrame(rows, _SPLIT_SCHEMA, orient="row")

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes except `changed_rows`, as built-in values. A frame is a list of dicts."""
        return {
            "rows": self.rows,
            "n_changed": self.n_changed,
            "change_rate": self.change_rate,
            "accuracy": asdict(self.accuracy) if self.accuracy else None,
            "auc": asdict(self.auc) if self.auc else None,
            "expected_cost": asdict(self.expected_cost) if self.expected_cost else None,
            **{name: getattr(self, name).to_dicts() for name in ("transitions", "segments", "splits")},
        }

    def _make_tables(self) -> list[ResultTable]:
        tables = [self._make_transition_table()]
        if self.accuracy:
            tables.append(self._make_metric_table(self.accuracy))
        if self._trees and self.n_changed:
            tables.append(self._make_segment_table())
        if len(self._trees) == 2:
            tables.append(self._make_split_table())
        return tables

    def _make_transition_table(self) -> ResultTable:
        if not self.n_changed:
            return ResultTable(title=f"No prediction changes on {format_row_count(self.rows)}.", rows=[])
        counts_text = f"{format_weight(self.n_changed)} of {format_row_count(self.rows)}"
        header = ["Old", "New", "Rows"] + (["Old is correct", "New is correct"] if self.accuracy else [])
        rows = [
            [format_class(old), format_class(new), *map(format_weight, counts)]
            for old, new, *counts in self.transitions.head(_MAX_TABLE_ROWS).rows()
        ]
        return ResultTable(
            title=f"The prediction changes on {counts_text} ({format_rate(self.change_rate)})",
            header=header,
            rows=rows,
            note=_format_omission(len(rows), self.transitions.height, "pairs of classes"),
            n_left_aligned=2,
        )

    def _make_metric_table(self, accuracy: MetricDifference) -> ResultTable:
        rows = [["Accuracy", *_format_difference(accuracy, "{:.2%}".format, "{:+.2%}".format)]]
        if self.auc:
            rows.append(["ROC AUC", *_format_difference(self.auc, "{:.4f}".format, "{:+.4f}".format)])
        if self.expected_cost:
            cells = _format_difference(self.expected_cost, format_metric, "{:+,.3f}".format, is_loss=True)
            rows.append(["Expected cost", *cells])
        return ResultTable(
            title="Paired metrics",
            header=["Metric", "Old", "New", "Difference", "95% interval", "Result"],
            rows=rows,
        )

    def _make_segment_table(self) -> ResultTable:
        rows = []
        for segment in self._add_conditions(self._leaf_pairs.head(_MAX_SEGMENT_ROWS)).iter_rows(named=True):
            change = f"{format_class(segment['old_prediction'])} -> {format_class(segment['new_prediction'])}"
            for index, prefix in enumerate(self._trees):
                condition = truncate_text(segment[f"{prefix}_condition"], _MAX_CONDITION_LENGTH)
                summary = [format_weight(segment["rows"]), change] if index == 0 else ["", ""]
                rows.append([*summary, f"{prefix} {segment[f'{prefix}_leaf']}", condition])
        return ResultTable(
            title="Largest segments that change",
            header=["Rows", "Change", "Leaf", "Condition"],
            rows=rows,
            note=_format_omission(_MAX_SEGMENT_ROWS, self._leaf_pairs.height, "segments"),
            n_left_aligned=4,
        )

    def _make_split_table(self) -> ResultTable:
        if not self._split_changes:
            return ResultTable(title="The trees have the same splits and predictions.", rows=[])
        splits = self._format_split_changes(self._split_changes[:_MAX_TABLE_ROWS])
        rows = [
            [
                change,
                str(old_node),
                str(new_node),
                *(truncate_text(text, _MAX_SPLIT_LENGTH) for text in (old, new)),
            ]
            for change, old_node, new_node, old, new, _ in splits.rows()
        ]
        return ResultTable(
            title="Splits that differ",
            header=["Change", "Old node", "New node", "Old", "New"],
            rows=rows,
            note=_format_omission(len(rows), len(self._split_changes), "changes, from the root down"),
            n_left_aligned=5,
        )


def _format_difference(
    metric: MetricDifference,
    format_value: Callable[[float], str],
    format_signed: Callable[[float], str],
    is_loss: bool = False,
) -> list[str]:
    texts = [format_value(metric.old), format_value(metric.new), format_signed(metric.difference)]
    if metric.interval is None:
        return [*texts, "-", "too few rows"]
    low, high = metric.interval
    result = "not significant"
    if low > 0 or high < 0:
        is_better = high < 0 if is_loss else low > 0
        result = "new is better" if is_better else "new is worse"
    return [*texts, f"{format_signed(low)} to {format_signed(high)}", result]


def _format_omission(n_displayed: int, n_total: int, noun: str) -> str:
    if n_displayed >= n_total:
        return ""
    return f"{n_displayed} of {n_total:,} {noun}. The JSON output has all of them."
