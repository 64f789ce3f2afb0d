"""Assembly and rendering of the report.

Each learner has a module of its name in this package, with a `DESCRIPTION` of its model and
`build_sections(model, evaluation, include_examples)`.
"""

from dataclasses import dataclass
from typing import Any

from clearwood.evaluation.evaluate import evaluate_model
from clearwood.evaluation.results import Evaluation
from clearwood.exceptions import InputError, format_count, format_option
from clearwood.export.formatting import quote_value
from clearwood.io.source import get_file_name, to_source
from clearwood.learners.base import Model
from clearwood.learners.registry import import_learner_module
from clearwood.report.cards import make_cards
from clearwood.report.costs import ReportCosts, resolve_costs
from clearwood.report.page import render_page
from clearwood.report.provenance import build_provenance_section
from clearwood.report.sections import build_data_section, build_group_sections, build_metrics_section
from clearwood.utils.files import atomic_write, check_writable
from clearwood.utils.progress import Progress
from clearwood.utils.stores.paths import PathOrUri


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The parameters of an estimator's `report`. `X` is the test set, without which there are no metrics."""

    X: Any = None
    y: Any = None
    sample_weight: Any = None
    cost_matrix: Any = None
    by: Any = None
    bins: Any = None
    title: str | None = None
    notes: str | None = None
    include_examples: bool = False


def write_report(model: Model, options: ReportOptions, path: PathOrUri | None, progress: Progress) -> str:
    """Return the report on `model` as HTML, and write it to `path` unless that is None."""
    if options.X is None and (options.by is not None or options.bins is not None):
        raise InputError(f"{format_option('by')} and {format_option('bins')} require a test set.")
    if path is not None:
        check_writable(path)
    costs = resolve_costs(model, model.summarize()["classes"], options.cost_matrix)
    evaluation = None
    if options.X is not None:
        evaluation = evaluate_model(
            model,
            options.X,
            options.y,
            sample_weight=options.sample_weight,
            cost_matrix=None if costs is None else costs.matrix,
            by=options.by,
            bins=options.bins,
            n_jobs=None,
            progress=progress,
            with_fingerprint=True,
        )
    progress.report_step("Writing the report")
    html = _render_report(model, evaluation, costs, options)
    if path is not None:
        with atomic_write(path) as stream:
            stream.write(html.encode(errors="replace"))
    return html


def _render_report(
    model: Model, evaluation: Evaluation | None, costs: ReportCosts | None, options: ReportOptions
) -> str:
    plugin = import_learner_module("report", model)
    summary = model.summarize()
    target_name = model.schema.target.name
    subtitle = (
        f"{plugin.DESCRIPTION} that predicts {quote_value(target_name)} from "
        f"{format_count(len(model.used_feature_indices), 'feature')}, "
        f"trained on {format_count(summary['rows'], 'row')}"
    )
    subtitle += "." if evaluation is None else f" and scored on {evaluation.rows:,.0f}."
    sections = [
        build_metrics_section(model, evaluation, costs),
        *build_group_sections(evaluation),
        *plugin.build_sections(model, evaluation, options.include_examples),
        build_data_section(model, summary),
        build_provenance_section(model, evaluation, get_file_name(to_source(options.X))),
    ]
    return render_page(
        title=options.title or f"A model of {target_name}",
        subtitle=subtitle,
        notes=options.notes,
        cards=make_cards(model, summary, evaluation, costs),
        sections=sections,
    )
