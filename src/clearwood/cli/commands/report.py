"""clearwood report."""

from typing import Annotated

from cyclopts import Parameter

from clearwood.cli.console import check_not_a_table, check_output, open_progress
from clearwood.cli.options import FileFlags, GroupFlags, PathArgument, ScoringFlags


def report(
    model: PathArgument,
    data: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    output: Annotated[PathArgument, Parameter(alias="-o")],
    title: str | None = None,
    notes: str | None = None,
    examples: Annotated[bool, Parameter(negative="--no-examples")] = False,
    scoring: ScoringFlags = ScoringFlags(),
    groups: GroupFlags = GroupFlags(),
    file: FileFlags = FileFlags(),
    quiet: bool = False,
) -> None:
    """Write a self-contained HTML report on a model: metrics, feature importance, rules and provenance.

    Parameters
    ----------
    model
        A model file.
    data
        A test set, for the metrics, the confusion matrix and the ROC curve.
    output
        The HTML file to write. It needs no network connection.
    title
        The report's title.
    notes
        Plain text to show at the top.
    examples
        For a trie, include a sample of its training rows.
    quiet
        Hide the progress output.
    """
    from clearwood.cli.models import load_models
    from clearwood.report.builder import ReportOptions, write_report

    check_output(output, model, data, file.schema)
    check_not_a_table(output)
    options = ReportOptions(
        X=data and file.make_source(data),
        y=scoring.target,
        sample_weight=scoring.weight,
        cost_matrix=scoring.parse_cost_matrix(),
        by=groups.parse_by(),
        bins=groups.parse_bins(),
        title=title,
        notes=notes,
        include_examples=examples,
    )
    [loaded_model] = load_models(model)
    with open_progress(quiet) as progress:
        write_report(loaded_model, options, output, progress)
    print(f"Wrote {output}.")
