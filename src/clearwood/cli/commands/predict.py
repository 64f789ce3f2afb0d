"""clearwood predict."""

from typing import Annotated

from cyclopts import Parameter

from clearwood.cli.console import check_output, open_progress
from clearwood.cli.options import (
    ClusterFlags,
    DataArgument,
    FileFlags,
    HandleUnknownFlag,
    OptionalPath,
    PathArgument,
)


def predict(
    model: PathArgument,
    data: DataArgument,
    /,
    *,
    output: Annotated[OptionalPath, Parameter(alias="-o", allow_leading_hyphen=True)] = None,
    proba: bool = False,
    leaf: bool = False,
    reasons: Annotated[int | None, Parameter(alias="--n-reasons")] = None,
    majority_leaves: bool = False,
    keep: list[str] | None = None,
    handle_unknown: HandleUnknownFlag = None,
    file: FileFlags = FileFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    n_jobs: int | None = None,
    quiet: bool = False,
) -> None:
    """Predict the class of each row of a table, in order, as a column named prediction.

    Parameters
    ----------
    model
        A model file.
    output
        A .csv or .parquet file to write. The default is CSV on stdout.
    proba
        Add each class's probability.
    leaf
        Add the id of each row's leaf.
    reasons
        Add this many reason codes: the conditions that most raised the probability of the positive class.
    majority_leaves
        Predict with a stream tree's majority-class leaves, which `--reasons` needs in place of naive Bayes.
    keep
        An input column to copy to the output, such as an id. May be repeated.
    n_jobs
        The number of threads. The default is all cores.
    quiet
        Show no progress.
    """
    from clearwood.cli.models import load_models
    from clearwood.io.writers import is_parquet, write_table
    from clearwood.prediction.tables import PredictionColumns, iter_prediction_frames
    from clearwood.utils.cluster import connect

    check_output(output, model, data, file.schema)
    [loaded_model] = load_models(model, handle_unknown=handle_unknown)
    if majority_leaves:
        loaded_model = loaded_model.with_majority_leaves()
    reason_coder = None
    if reasons is not None:
        from clearwood.explain.reason_codes import get_reason_coder

        reason_coder = get_reason_coder(loaded_model, reasons, "reasons")
    columns = PredictionColumns(
        passthrough=keep or [],
        include_probabilities=proba,
        include_leaf=leaf,
        infer_dtypes=is_parquet(output),
        reasons=reason_coder,
    )
    with (
        connect(cluster.workers, cluster.scheduler, n_jobs) as client,
        open_progress(quiet or output is None) as progress,
    ):
        source = file.make_source(data)
        write_table(iter_prediction_frames(loaded_model, source, columns, n_jobs, client, progress), output)
