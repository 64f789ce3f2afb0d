"""clearwood sample."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Annotated, Any

from cyclopts import Parameter

from clearwood.cli.console import check_output, open_progress
from clearwood.cli.options import DataArgument, FileFlags, OptionalPath
from clearwood.exceptions import InputError, format_count
from clearwood.utils.stores.paths import AnyPath

_DEFAULT_TEST_FRACTION = 0.2


def sample(
    data: DataArgument,
    /,
    *,
    output: Annotated[OptionalPath, Parameter(alias="-o", allow_leading_hyphen=True)] = None,
    test: OptionalPath = None,
    rows: int | None = None,
    fraction: float | None = None,
    stratify: str | None = None,
    time: str | None = None,
    group: str | None = None,
    seed: int = 0,
    file: FileFlags = FileFlags(),
    quiet: bool = False,
) -> None:
    """Draw a sample of a table of any size, or make a train/test split.

    Parameters
    ----------
    output
        A .csv or .parquet file to write. The default is CSV on stdout.
    test
        The file for the test set. It gets the sampled rows, and the output gets all other rows.
    rows
        The number of rows to sample.
    fraction
        The fraction of rows to sample. With --test the default is 0.2.
    stratify
        A column whose proportions the sample preserves, such as the target.
    time
        A time column. The sample is the latest rows.
    group
        A group column. Rows with the same value are never separated.
    seed
        The random seed. The same seed and file give the same rows.
    quiet
        Show no progress.
    """
    from clearwood.io.dataset import open_dataset
    from clearwood.io.sampling import SampleSpec, make_sampler
    from clearwood.io.writers import write_tables

    if test and rows is None and fraction is None:
        fraction = _DEFAULT_TEST_FRACTION
    spec = SampleSpec(rows=rows, fraction=fraction, stratify=stratify, time=time, group=group, seed=seed)
    for path in (output, test):
        check_output(path, data, file.schema)
    if test and output and test.resolve() == output.resolve():
        raise InputError("--output and --test must be different files.")
    with ExitStack() as stack:
        progress = stack.enter_context(open_progress(quiet or output is None))
        dataset = stack.enter_context(open_dataset(file.make_source(data)))
        sampler = make_sampler(dataset, spec, progress)
        row_counts: Counter[AnyPath | None] = Counter()

        def iter_batches(path: AnyPath | None, is_sampled: bool) -> Iterator[Any]:
            for batch in sampler.iter_rows(is_sampled):
                row_counts[path] += batch.height
                yield batch

        is_sampled_by_path = {test: True, output: False} if test else {output: True}
        write_tables(
            (iter_batches(path, is_sampled), path) for path, is_sampled in is_sampled_by_path.items()
        )
    for path in is_sampled_by_path:
        if path and not quiet:
            row_count = format_count(row_counts[path], "row")
            print(f"Wrote {row_count} of {sampler.n_rows:,} to {path}.", file=sys.stderr)
