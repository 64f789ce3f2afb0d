"""The report's sections for a trie."""

from collections.abc import Mapping

import numpy as np

from clearwood.evaluation.results import Evaluation
from clearwood.evaluation.tables import ResultTable
from clearwood.explain.explanations import format_cell
from clearwood.export.formatting import quote_value
from clearwood.export.trie import export_model
from clearwood.learners.trie.model import TrieModel
from clearwood.report.page import ReportSection
from clearwood.report.sections import build_importance_section

DESCRIPTION = "A trie of similar cases"
_MAX_EXAMPLES = 12
_MAX_EXAMPLE_FEATURES = 8


def build_sections(
    model: TrieModel, evaluation: Evaluation | None, include_examples: bool
) -> list[ReportSection]:
    importances = model.summarize()["importances"]
    sections = [build_importance_section("weight in the search for similar cases", importances)]
    if include_examples:
        arguments = {
            "table": _make_example_table(model, importances),
            "model_text": export_model(model, "text"),
        }
        sections.append(ReportSection("Example cases", "render_examples", arguments))
    return sections


def _make_example_table(model: TrieModel, importances: Mapping[str, float]) -> ResultTable:
    """List a few cases of each of the most frequent classes, with the most important features."""
    cases = model.cases
    classes = model.schema.target.categories
    n_cases_per_class = max(_MAX_EXAMPLES // len(classes), 1)
    class_indices = np.argsort(-model.counts)[:_MAX_EXAMPLES]
    # `fit` sorts the cases by hash, so the first cases of a class are a random sample.
    case_indices = np.concatenate(
        [np.flatnonzero(cases.labels == class_index)[:n_cases_per_class] for class_index in class_indices]
    )
    feature_names = sorted(importances, key=lambda name: -importances[name])[:_MAX_EXAMPLE_FEATURES]
    values = model.decode_cases(case_indices)
    rows = [
        [
            str(cases.first_rows[case_index]),
            quote_value(classes[cases.labels[case_index]]),
            *(format_cell(values[name][row_index], max_length=30) for name in feature_names),
        ]
        for row_index, case_index in enumerate(case_indices)
    ]
    return ResultTable(
        title="A random sample of the training rows of each class",
        header=["Row", "Class", *feature_names],
        rows=rows,
        note="Each prediction is a vote among the most similar training rows.",
        n_left_aligned=2,
    )
