"""clearwood diff."""

from collections import deque
from collections.abc import Iterator
from typing import Annotated, Any

from cyclopts import Parameter

from clearwood.cli.console import check_output, open_progress, print_text
from clearwood.cli.options import DataArgument, FileFlags, HandleUnknownFlag, OptionalPath, PathArgument
from clearwood.exceptions import InputError


def diff(
    old: PathArgument,
    new: PathArgument,
    data: DataArgument,
    /,
    *,
    target: Annotated[str | None, Parameter(alias="-t")] = None,
    weight: Annotated[str | None, Parameter(alias="--sample-weight")] = None,
    output: Annotated[OptionalPath, Parameter(alias="-o")] = None,
    keep: list[str] | None = None,
    handle_unknown: HandleUnknownFlag = None,
    file: FileFlags = FileFlags(),
    n_jobs: int | None = None,
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Compare two models on the same rows: changed predictions, accuracy, ROC AUC, cost and splits.

    Parameters
    ----------
    old
        A model file, such as the deployed one.
    new
        The model file to compare it with.
    target
        The target column, if its name differs from that in training. Without labels, there are no metrics.
    weight
        The column of sample weights.
    output
        A .csv or .parquet file to write the rows whose prediction changes to.
    keep
        An input column to copy to the output, such as an id. May be repeated.
    n_jobs
        The number of threads. The default is all cores.
    json
        Print all results as JSON.
    quiet
        Hide the progress output.
    """
    from clearwood.cli.models import load_models
    from clearwood.evaluation.monitoring.diff import compute_model_diff
    from clearwood.io.writers import write_table

    def consume_changed_rows(frames: Iterator[Any]) -> None:
        if output:
            write_table(frames, output)
        else:
            deque(frames, maxlen=0)

    if keep and not output:
        raise InputError("--keep copies columns to the file of changed rows, and no -o was given.")
    if str(output) == "-":
        raise InputError("-o must name a file, as the results are printed on stdout.")
    check_output(output, old, new, data, file.schema)
    old_model, new_model = load_models(old, new, handle_unknown=handle_unknown)
    with open_progress(quiet) as progress:
        result = compute_model_diff(
            old_model,
            new_model,
            file.make_source(data),
            target,
            sample_weight=weight,
            n_jobs=n_jobs,
            progress=progress,
            consume_changed_rows=consume_changed_rows,
            passthrough=keep or [],
        )
    print_text(f"{result.to_json() if json else result}\n")
