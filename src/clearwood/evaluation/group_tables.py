"""The metrics by group, formatted as tables of text."""

from collections.abc import Callable, Sequence
from itertools import groupby

from clearwood.data.values import Category
from clearwood.evaluation.groups import Estimate, GroupMetrics, find_reference_group
from clearwood.evaluation.metrics import Metrics
from clearwood.evaluation.tables import (
    JSON_HINT,
    ResultTable,
    format_class,
    format_metric,
    format_rate,
    format_weight,
)
from clearwood.exceptions import truncate_text
from clearwood.export.formatting import quote_value

_MAX_GROUP_ROWS = 40
_MAX_LABEL_LENGTH = 50


def make_group_tables(metrics: Metrics) -> list[ResultTable]:
    """Return, for each `by` column, a table of selection rates and one of errors, or one of accuracies."""
    tables = []
    for column, groups in groupby(metrics.group_metrics, key=lambda group: group.column):
        tables += _make_column_tables(quote_value(column), list(groups), metrics.pos_label)
    return tables


def _make_column_tables(
    column: str, groups: Sequence[GroupMetrics], pos_label: Category | None
) -> list[ResultTable]:
    highest_group = find_reference_group(groups)
    note = "In parentheses: 95% confidence intervals."
    if len(groups) > _MAX_GROUP_ROWS:
        note += f"\nThe {_MAX_GROUP_ROWS} largest of {len(groups):,} groups. {JSON_HINT}"
        largest_indices = sorted(range(len(groups)), key=lambda index: -groups[index].rows)[:_MAX_GROUP_ROWS]
        groups = [groups[index] for index in sorted(largest_indices)]
    if pos_label is None:
        rows = [
            [_format_label(group), format_weight(group.rows), _format_rate(group.accuracy)]
            for group in groups
        ]
        note += "\nWith more than two classes, selection rates, error rates and AUC need a pos_label."
        return [
            ResultTable(
                title=f"Accuracy by {column}", header=["Group", "Rows", "Accuracy"], rows=rows, note=note
            )
        ]

    label = format_class(pos_label)
    definitions = f"Positive rate: truly {label}. Selection rate: predicted {label}."
    if highest_group.selection_ratio.value:
        definitions += f" The highest is that of {_format_label(highest_group)}."
    selection_table = ResultTable(
        title=f"Selection rates by {column}",
        header=["Group", "Rows", "Positive rate", "Selection rate", "Ratio to the highest"],
        rows=[
            [
                _format_label(group),
                format_weight(group.rows),
                _format_rate(group.positive_rate),
                _format_rate(group.selection_rate),
                _format_estimate(group.selection_ratio, format_metric, format_metric),
            ]
            for group in groups
        ],
        note=f"{definitions}\n{note}",
    )
    error_table = ResultTable(
        title=f"Errors by {column}",
        header=["Group", "Accuracy", "False positive rate", "False negative rate", "ROC AUC"],
        rows=[
            [
                _format_label(group),
                _format_rate(group.accuracy),
                _format_rate(group.false_positive_rate),
                _format_rate(group.false_negative_rate),
                _format_estimate(group.auc, format_metric, format_metric),
            ]
            for group in groups
        ],
    )
    return [selection_table, error_table]


def _format_label(group: GroupMetrics) -> str:
    if group.group is None:
        return "(missing)"
    # Quoted only if it could be a terminal escape, as a range or a period has spaces and digits.
    text = group.group if group.group.isprintable() else quote_value(group.group)
    return truncate_text(text, _MAX_LABEL_LENGTH)


def _format_rate(estimate: Estimate) -> str:
    return _format_estimate(estimate, format_rate, lambda limit: f"{100 * limit:.1f}")


def _format_estimate(
    estimate: Estimate, format_value: Callable[[float | None], str], format_limit: Callable[[float], str]
) -> str:
    if estimate.interval is None:
        return format_value(estimate.value)
    low, high = map(format_limit, estimate.interval)
    return f"{format_value(estimate.value)} ({low}-{high})"
