"""The summary cards at the top of the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clearwood.evaluation.results import Evaluation
from clearwood.evaluation.tables import (
    describe_auc,
    format_class,
    format_interval,
    format_metric,
    format_rate,
)
from clearwood.exceptions import format_count
from clearwood.learners.base import Model
from clearwood.report.costs import ReportCosts
from clearwood.report.page import SummaryCard


def make_cards(
    model: Model, summary: Mapping[str, Any], evaluation: Evaluation | None, costs: ReportCosts | None
) -> list[SummaryCard]:
    """Return the cards in display order. `summary` is `model.summarize()`."""
    if evaluation is None:
        caption = format_count(len(summary["classes"]), "class", "classes")
        cards = [SummaryCard("Training rows", f"{summary['rows']:,}", caption)]
    else:
        cards = _make_metric_cards(evaluation, costs, model.parameters.get("pos_label") is not None)
    if "running_accuracy" in summary:
        accuracy = format_rate(summary["running_accuracy"])
        cards.append(SummaryCard("Stream accuracy", accuracy, "test-then-train, over all training rows"))
    if (tree := model.tree_view) is None:
        return [*cards, SummaryCard("Cases", f"{summary['cases']:,}", "distinct training rows")]
    return [*cards, SummaryCard("Rules", f"{tree.n_leaves:,}", f"maximum depth {summary['depth']:,}")]


def _make_metric_cards(
    evaluation: Evaluation, costs: ReportCosts | None, has_pos_label: bool
) -> list[SummaryCard]:
    accuracy = format_rate(evaluation.accuracy)
    auc_card = SummaryCard("ROC AUC", format_metric(evaluation.auc), describe_auc(evaluation))
    if costs is None:
        majority_accuracy = format_rate(evaluation.majority_accuracy)
        return [
            SummaryCard(
                "Accuracy", accuracy, f"95% interval {format_interval(evaluation.accuracy_interval)}"
            ),
            SummaryCard("Majority baseline", majority_accuracy, "predicting the most frequent class"),
            auc_card,
        ]
    # A model that minimizes cost may be less accurate than the majority class, so its baseline is a cost.
    cards = [
        SummaryCard("Expected cost", format_metric(evaluation.expected_cost), "per row; lower is better"),
        SummaryCard(
            "Baseline cost", format_metric(evaluation.baseline_cost), "always predicting the cheapest class"
        ),
    ]
    if len(costs.matrix) == 2:
        label = evaluation.pos_label if has_pos_label else None
        if label is None:  # The class that costs more to miss.
            label = evaluation.classes[int(np.ptp(costs.matrix, axis=1).argmax())]
        caption = f"of {format_class(label)}, at precision {format_rate(evaluation.precision[label])}"
        cards.append(SummaryCard("Recall", format_rate(evaluation.recall[label]), caption))
    return [*cards, auc_card, SummaryCard("Accuracy", accuracy, "ignores the costs")]
