"""clearwood drift."""

import sys
from contextlib import nullcontext, suppress
from typing import Annotated

from cyclopts import Parameter

from clearwood.cli.console import check_not_a_table, check_output, open_progress, print_text
from clearwood.cli.options import DataArgument, FileFlags, OptionalPath, PathArgument
from clearwood.exceptions import InputError

# Errors exit with 1, and a shell's usage errors with 2.
_DRIFT_EXIT_CODE = 3
_MAX_LISTED_SHIFTS = 8


def drift(
    model: PathArgument,
    data: DataArgument,
    /,
    *,
    fail_above: float | None = None,
    output: Annotated[OptionalPath, Parameter(alias="-o")] = None,
    weight: Annotated[str | None, Parameter(alias="--sample-weight")] = None,
    file: FileFlags = FileFlags(),
    n_jobs: int | None = None,
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Measure the drift of a table from a model's training rows: PSI, missing and unseen values.

    Parameters
    ----------
    model
        A model file.
    fail_above
        Exit with code 3 if the population stability index (PSI) of the leaves or of any column is above
        this value. 0.25 is the conventional limit.
    output
        An HTML page with charts to write.
    weight
        The column of sample weights.
    n_jobs
        The number of threads. The default is all cores.
    json
        Print all results as JSON.
    quiet
        Hide the progress output.
    """
    from clearwood.cli.models import load_models
    from clearwood.evaluation.monitoring.drift import measure_model_drift
    from clearwood.io.source import get_file_name
    from clearwood.report.drift import write_drift_page

    if fail_above is not None and not fail_above >= 0:
        raise InputError(f"--fail-above must be a PSI of at least 0; got {fail_above}.")
    if str(output) == "-":
        raise InputError("-o must name an HTML file, as the results are printed on stdout.")
    check_output(output, model, data, file.schema)
    check_not_a_table(output)
    source = file.make_source(data)
    [loaded_model] = load_models(model)
    with open_progress(quiet) as progress:
        result = measure_model_drift(loaded_model, source, weight, n_jobs, progress)
    if fail_above is not None and result.max_psi is None:
        raise InputError(
            f"--fail-above needs a PSI, but {model} stores no distribution of its training rows."
        )
    if output:
        write_drift_page(result, output, get_file_name(source))
    excesses = [
        f"{name} {shift.psi:.3f}"
        for name, shift in result.list_shifts()
        if fail_above is not None and shift.psi > fail_above
    ]
    # A closed pipe, as with `| head`, must not hide the exit code.
    with suppress(BrokenPipeError) if excesses else nullcontext():
        print_text(f"{result.to_json() if json else result}\n")
        sys.stdout.flush()
    if excesses:
        omission = ", ..." if len(excesses) > _MAX_LISTED_SHIFTS else "."
        print(
            f"The PSI is above {fail_above}: {', '.join(excesses[:_MAX_LISTED_SHIFTS])}{omission}",
            file=sys.stderr,
        )
        sys.exit(_DRIFT_EXIT_CODE)
