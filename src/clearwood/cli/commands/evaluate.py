"""clearwood evaluate."""

from typing import Annotated

from cyclopts import Parameter

from clearwood.cli.console import check_not_a_table, check_output, open_progress, print_text
from clearwood.cli.options import (
    DataArgument,
    FileFlags,
    GroupFlags,
    HandleUnknownFlag,
    OptionalPath,
    PathArgument,
    ScoringFlags,
)
from clearwood.exceptions import InputError


def evaluate(
    model: PathArgument,
    data: DataArgument,
    /,
    *,
    scoring: ScoringFlags = ScoringFlags(),
    groups: GroupFlags = GroupFlags(),
    pos_label: str | None = None,
    threshold: float | None = None,
    output: Annotated[OptionalPath, Parameter(alias="-o")] = None,
    handle_unknown: HandleUnknownFlag = None,
    file: FileFlags = FileFlags(),
    n_jobs: int | None = None,
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Evaluate a model on a test set: accuracy, precision, recall, ROC AUC, lift and results by group.

    Parameters
    ----------
    model
        A model file.
    pos_label
        The positive class of the metrics. The default is the model's.
    threshold
        The decision threshold of a binary classifier: predict the model's positive class if its probability
        is at least this value.
    output
        Save the model with the new `--threshold` to this file.
    n_jobs
        The number of threads. The default is all cores.
    json
        Print all metrics as JSON.
    quiet
        Hide the progress output.
    """
    from clearwood.cli.models import load_models
    from clearwood.evaluation.evaluate import evaluate_model
    from clearwood.serialization.model_file import save_model

    if output and threshold is None:
        raise InputError(
            "-o saves the model with a new --threshold, and none was given. To save the metrics, use "
            "--json > FILE, or `clearwood report`."
        )
    check_output(output, data, file.schema, is_model=True)
    check_not_a_table(output)
    [fitted_model] = load_models(model, handle_unknown=handle_unknown)
    # Read first, as `with_threshold` removes the model's cost matrix.
    model_cost_matrix = fitted_model.parameters.get("cost_matrix")
    if threshold is not None:
        fitted_model = fitted_model.with_threshold(threshold)
        target = fitted_model.schema.target
        index = fitted_model.positive_class_index
        if pos_label is not None and target.get_code(pos_label) - 1 != index:
            raise InputError(
                f"--threshold applies to the model's positive class {target.categories[index]!r}, but "
                f"--pos-label is {pos_label!r}. To change the model's, pass --pos-label to `clearwood train`."
            )
    with open_progress(quiet) as progress:
        evaluation = evaluate_model(
            fitted_model,
            file.make_source(data),
            scoring.target,
            sample_weight=scoring.weight,
            cost_matrix=scoring.parse_cost_matrix(),
            default_cost_matrix=model_cost_matrix,
            pos_label=pos_label,
            by=groups.parse_by(),
            bins=groups.parse_bins(),
            n_jobs=n_jobs,
            progress=progress,
        )
        if output:
            save_model(fitted_model, output)
            progress.warn(f"Saved the model with the threshold {threshold} to {output}.")
    print_text(f"{evaluation.to_json() if json else evaluation}\n")
