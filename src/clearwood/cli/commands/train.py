"""clearwood train."""

import time
from typing import Annotated, Any

from cyclopts import Parameter

from clearwood.cli.console import check_not_a_table, check_output, open_progress, print_json
from clearwood.cli.learner_options import (
    Method,
    TrainFlags,
    check_flag_applies,
    convert_flags,
    list_passed_flags,
)
from clearwood.cli.options import (
    ClusterFlags,
    ColumnFlags,
    DataArgument,
    FileFlags,
    OptionalLocalPath,
    PathArgument,
    TargetFlag,
)
from clearwood.exceptions import InputError, format_count
from clearwood.learners.registry import LEARNERS_BY_METHOD
from clearwood.learners.resources import Resources
from clearwood.serialization.container import read_checkpoint_header


def train(
    data: DataArgument,
    /,
    *,
    target: TargetFlag = None,
    output: Annotated[PathArgument, Parameter(alias="-o")],
    weight: Annotated[str | None, Parameter(alias="--sample-weight")] = None,
    method: Method = "tree",
    flags: TrainFlags | None = None,
    columns: ColumnFlags = ColumnFlags(),
    file: FileFlags = FileFlags(),
    memory_limit: str | None = None,
    work_dir: OptionalLocalPath = None,
    cluster: ClusterFlags = ClusterFlags(),
    n_jobs: int | None = None,
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Train a model on a table, and save it.

    Parameters
    ----------
    output
        The model file to write.
    weight
        The column of sample weights.
    method
        A learner with its tuned defaults (tree, stream, trie), or an algorithm as published.
    memory_limit
        The maximum memory of this process or of each worker, such as 1GB. Larger data is processed on disk.
    work_dir
        The directory for temporary files and checkpoints, from which an interrupted run resumes.
    n_jobs
        The number of threads. The default is all cores.
    json
        Print the summary as JSON.
    quiet
        Show no progress.
    """
    from clearwood.export.models import format_training_result
    from clearwood.serialization.model_file import save_model
    from clearwood.utils.cluster import connect

    start_time = time.perf_counter()
    learner = LEARNERS_BY_METHOD[method]
    for name in list_passed_flags(cluster):
        check_flag_applies(name, "client", method)
    for name, value in (("memory_limit", memory_limit), ("work_dir", work_dir)):
        if value is not None:
            check_flag_applies(name, name, method)
    param_values = convert_flags(method, list_passed_flags(flags))
    param_values |= columns.make_role_spec().to_parameters()
    validation = param_values.get("validation")
    if validation:
        param_values["validation"] = file.make_holdout_source(validation)
    params = learner.params_class(**param_values)
    source = file.make_source(data)
    check_output(output, data, validation, file.schema, is_model=True)
    check_not_a_table(output)
    if read_checkpoint_header(output):
        raise InputError(
            f"{output} is a stream's checkpoint. Remove it first, or choose another path for -o."
        )
    with connect(cluster.workers, cluster.scheduler, n_jobs) as client, open_progress(quiet) as progress:
        resources = Resources(
            n_jobs=n_jobs,
            memory_limit=memory_limit,
            limits_entire_process=True,
            work_dir=work_dir,
            client=client,
            progress=progress,
        )
        model = learner.fit(source, target, weight, params, resources)
        save_model(model, output)
        if model.save_warning:
            progress.warn(model.save_warning)
    summary: dict[str, Any] = model.summarize() | {
        "model": str(output),
        "seconds": round(time.perf_counter() - start_time, 3),
    }
    if json:
        print_json(summary | {"warnings": progress.warnings})
    else:
        print(
            f"Trained on {format_count(summary['rows'], 'row')} in {summary['seconds']:.1f} s: "
            f"{format_training_result(model)}. Saved to {output}."
        )
