"""The sections that do not depend on the learner. They hold plain text, which the templates escape."""

from collections.abc import Mapping
from typing import Any

from clearwood.data.schema import Column
from clearwood.data.values import Category
from clearwood.evaluation.fingerprints import TRAINING_ROWS_WARNING, is_training_fingerprint
from clearwood.evaluation.group_tables import make_group_tables
from clearwood.evaluation.results import Evaluation
from clearwood.evaluation.tables import (
    ResultTable,
    format_rate,
    format_weight,
    make_class_table,
    make_error_tables,
    make_lift_table,
    make_summary_table,
    make_threshold_table,
)
from clearwood.exceptions import truncate_text
from clearwood.export.formatting import quote_value
from clearwood.export.graphs import get_class_color
from clearwood.learners.base import Model
from clearwood.report.charts import ChartAxis, ChartSeries, LineChart, make_bars
from clearwood.report.confusion import make_confusion_heat_map
from clearwood.report.costs import ReportCosts, make_cost_table
from clearwood.report.page import ReportSection

_MAX_CURVES = 8
_MAX_TABLE_ROWS = 500


def build_metrics_section(
    model: Model, evaluation: Evaluation | None, costs: ReportCosts | None
) -> ReportSection:
    title = "Performance metrics"
    cost_tables = [] if costs is None else [make_cost_table(costs, model.schema.target.categories)]
    if evaluation is None:
        text = "No test set was given, so there are no metrics."
        return ReportSection(title, "render_paragraph", {"text": text, "tables": cost_tables})
    tables = [make_summary_table(evaluation), *cost_tables, *make_error_tables(evaluation)]
    arguments = {
        "warning": TRAINING_ROWS_WARNING if is_training_fingerprint(model, evaluation.fingerprint) else None,
        "tables": tables,
        "class_table": make_class_table(evaluation),
        "confusion_matrix": make_confusion_heat_map(evaluation),
        "charts": _make_curve_charts(evaluation) if evaluation.roc else [],
        "threshold_table": make_threshold_table(evaluation) if evaluation.thresholds else None,
        "lift_table": make_lift_table(evaluation) if evaluation.decile_metrics else None,
    }
    return ReportSection(title, "render_metrics", arguments)


def build_group_sections(evaluation: Evaluation | None) -> list[ReportSection]:
    """Return the section of the metrics by group, or no section if there are no groups."""
    if evaluation is None or not evaluation.group_metrics:
        return []
    return [
        ReportSection("Results by group", "render_wide_tables", {"tables": make_group_tables(evaluation)})
    ]


def _make_curve_charts(evaluation: Evaluation) -> list[LineChart]:
    """Return the ROC chart and the calibration chart, with a curve for each of the most frequent classes."""
    class_counts = dict(zip(evaluation.classes, evaluation.confusion.sum(axis=1), strict=True))
    roc_series: list[ChartSeries] = []
    calibration_series = []
    for label in sorted(evaluation.roc, key=lambda label: -class_counts[label])[:_MAX_CURVES]:
        name = truncate_text(quote_value(label), 30)
        # The first colors are the most distinct, so a subset of many classes uses those.
        has_all_classes = len(evaluation.classes) <= _MAX_CURVES
        color = get_class_color(evaluation.classes.index(label) if has_all_classes else len(roc_series))
        roc_series.append(ChartSeries(name, color, evaluation.roc[label]))
        calibration_series.append(ChartSeries(name, color, evaluation.calibration[label], has_markers=True))
    caption = "Each curve's class is the positive class. The dashed line is chance."
    if len(evaluation.roc) > _MAX_CURVES:
        caption += f" The {_MAX_CURVES} most frequent of {len(evaluation.roc):,} classes."
    roc_chart = LineChart(
        title="ROC curve",
        series=roc_series,
        x_axis=ChartAxis("False positive rate"),
        y_axis=ChartAxis("True positive rate"),
        caption=caption,
        has_diagonal=True,
    )
    calibration_chart = LineChart(
        title="Calibration curve",
        series=calibration_series,
        x_axis=ChartAxis("Mean predicted probability"),
        y_axis=ChartAxis("Fraction of positives"),
        caption="The dashed line is perfect calibration.",
        has_diagonal=True,
    )
    return [roc_chart, calibration_chart]


def build_importance_section(definition: str, importances: Mapping[str, float]) -> ReportSection:
    """Chart `importances` by feature name. `definition` completes "A feature's importance is its ..."."""
    bars = make_bars(importances)
    arguments = {"definition": definition, "bars": bars, "n_omitted": len(importances) - len(bars)}
    return ReportSection("Feature importance", "render_importances", arguments)


def has_naive_bayes_leaves(model: Model) -> bool:
    """Return whether any leaf predicts with naive Bayes, which uses features that no split does."""
    return any(leaf_model.naive_bayes_power for leaf_model in model.leaf_models.values())


def build_data_section(model: Model, summary: Mapping[str, Any]) -> ReportSection:
    """Describe the training columns and classes. `summary` is `model.summarize()`."""
    tables = [_make_column_table(model, summary["importances"]), _make_class_count_table(summary["classes"])]
    return ReportSection("Training data", "render_tables", {"tables": tables, "is_scrollable": True})


def _make_column_table(model: Model, importances: Mapping[str, float]) -> ResultTable:
    uses_all_features = has_naive_bayes_leaves(model)

    def describe_usage(column: Column) -> str:
        if column.is_id:
            return "excluded: an id or free text"
        if column.column_type == "ignored":
            return "excluded: by request, or empty"
        if column.name in importances:
            return "used"
        return "used by naive Bayes leaves" if uses_all_features else "not used"

    # Ignored columns come first, then the used features, then the unused ones.
    columns = sorted(
        model.schema.columns,
        key=lambda column: (column.column_type != "ignored", column.name not in importances),
    )
    rows = [
        [truncate_text(column.name), _describe_type(column), describe_usage(column)]
        for column in columns[:_MAX_TABLE_ROWS]
    ]
    return ResultTable(
        title="Columns",
        header=["Name", "Type", "Usage"],
        rows=rows,
        note=f"The first {len(rows)} of {len(columns):,} columns." if len(rows) < len(columns) else "",
        n_left_aligned=3,
    )


def _describe_type(column: Column) -> str:
    if column.column_type == "ignored" or column.is_id:
        return ""
    if column.categories:
        return f"{column.column_type}, cardinality {len(column.categories):,}"
    return column.column_type


def _make_class_count_table(class_counts: Mapping[Category, float]) -> ResultTable:
    sorted_items = sorted(class_counts.items(), key=lambda item: -item[1])
    total = sum(count for _, count in sorted_items) or 1
    rows = [
        [truncate_text(quote_value(label)), format_weight(count), format_rate(count / total)]
        for label, count in sorted_items[:_MAX_TABLE_ROWS]
    ]
    return ResultTable(title="Class distribution", header=["Class", "Rows", "Percentage"], rows=rows)
