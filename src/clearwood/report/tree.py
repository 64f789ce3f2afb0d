"""The report's sections for a decision tree. Scripts in `static` display the nodes and the rules."""

from typing import NamedTuple

from clearwood.evaluation.results import Evaluation
from clearwood.evaluation.tables import format_rate
from clearwood.export.constraints import describe_pooling
from clearwood.export.readable import ConditionFormatter
from clearwood.learners.base import Model
from clearwood.report.page import ReportSection
from clearwood.report.sections import build_importance_section, has_naive_bayes_leaves
from clearwood.report.tree_data import make_tree_data, shows_scored_positive_rate

DESCRIPTION = "A decision tree"
_TEMPLATE = "tree.html.jinja"


class _RuleColumn(NamedTuple):
    key: str  # in RULE_COLUMNS of static/rules.js
    title: str


def build_sections(
    model: Model, evaluation: Evaluation | None, include_examples: bool
) -> list[ReportSection]:
    tree = model.tree_view
    assert tree is not None
    definition = "fraction of the total gain of the splits"
    if has_naive_bayes_leaves(model):
        definition += " (naive Bayes leaves also use the other features)"
    formatter = ConditionFormatter(tree, model.schema)
    legend_lines = formatter.list_legend_lines()
    pooling_note = describe_pooling(model)
    data = make_tree_data(model, formatter, evaluation)
    tree_arguments = {
        "data": data,
        "overall_rate": format_rate(data["nodes"]["probability"][0]),
        "pooling_note": pooling_note,
        "has_leaf_models": bool(model.leaf_models),
        "legend_lines": legend_lines,
    }
    rule_arguments = {
        "columns": _list_rule_columns(model, data["positiveClass"], evaluation),
        "classes": data["classes"],
        "has_scored_rows": evaluation is not None,
        "legend_lines": formatter.list_legend_lines(pooling_note=pooling_note),
    }
    tree_assets = ["tree.css", "nodes.js", "tree_drawing.js", "tree_view.js"]
    return [
        build_importance_section(definition, model.summarize()["importances"]),
        ReportSection("Decision tree", "render_tree", tree_arguments, _TEMPLATE, tree_assets),
        ReportSection("Decision rules", "render_rules", rule_arguments, _TEMPLATE, ["rules.css", "rules.js"]),
    ]


def _list_rule_columns(
    model: Model, positive_label: str | None, evaluation: Evaluation | None
) -> list[_RuleColumn]:
    suffix = "" if positive_label is None else f" of {positive_label}"
    columns = [
        _RuleColumn("leaf-id", "Leaf"),
        _RuleColumn("conditions", "If"),
        _RuleColumn("prediction", "Predicts"),
        _RuleColumn("probability", f"Smoothed probability{suffix}"),
        _RuleColumn("observed-rate", "Observed rate"),
        _RuleColumn("row-count", "Training rows"),
    ]
    if evaluation is not None:
        rate_title = "Test rate" if shows_scored_positive_rate(model, evaluation) else "Test accuracy"
        columns += [_RuleColumn("scored-rate", rate_title), _RuleColumn("scored-row-count", "Test rows")]
    return columns
