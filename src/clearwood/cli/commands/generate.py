"""clearwood generate."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from clearwood.cli.console import check_output, open_progress
from clearwood.cli.options import OptionalPath
from clearwood.utils.progress import Progress


def generate(
    generator: Literal["agrawal"],
    /,
    *,
    rows: int,
    function: int = 2,
    noise: float = 0.05,
    seed: int = 0,
    output: Annotated[OptionalPath, Parameter(alias="-o", allow_leading_hyphen=True)] = None,
    quiet: bool = False,
) -> None:
    """Generate a synthetic dataset of any size. Its target column is named class.

    Parameters
    ----------
    generator
        The loan applicants of Agrawal, Imielinski and Swami.
    rows
        The number of rows.
    function
        The labeling function, from 1 to 10.
    noise
        After labeling, each continuous feature is perturbed by up to half this fraction of its range.
    seed
        The random seed. The same seed gives the same rows.
    output
        A .csv or .parquet file to write. The default is CSV on stdout.
    quiet
        Show no progress.
    """
    from clearwood.datasets import iter_agrawal_batches
    from clearwood.io.writers import write_table

    batches = iter_agrawal_batches(rows, function, noise, seed)
    check_output(output)
    with open_progress(quiet or output is None) as progress:
        write_table(_report_progress(batches, rows, progress), output)


def _report_progress(batches: Iterator[Any], n_rows: int, progress: Progress) -> Iterator[Any]:
    """Yield `batches`, which have `n_rows` in total, and report the rows written after each."""
    n_written = 0
    for batch in batches:
        yield batch
        n_written += len(batch)
        progress.report_step(f"Wrote {n_written:,} of {n_rows:,} rows")
