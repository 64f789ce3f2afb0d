"""clearwood compare."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from clearwood.cli.console import open_progress, print_text
from clearwood.cli.learner_options import CostFlags, convert_flags, list_passed_flags
from clearwood.cli.options import ColumnFlags, DataArgument, FileFlags, TargetFlag
from clearwood.data.roles import RoleSpec
from clearwood.evaluation.comparison import Metric
from clearwood.evaluation.splitters import ResamplingMethod, make_cross_validator
from clearwood.exceptions import InputError, suggest_choice
from clearwood.learners.registry import LEARNERS_BY_METHOD
from clearwood.learners.resources import Resources
from clearwood.utils.progress import CollectedProgress

_DEFAULT_METHODS = "tree,stream,trie"
_MAX_FIT_WARNINGS = 5


def compare(
    data: DataArgument,
    /,
    *,
    target: TargetFlag = None,
    method: Annotated[list[str] | None, Parameter(alias="--methods")] = None,
    metric: Metric | None = None,
    resampling: ResamplingMethod | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    test_size: float | None = None,
    time: str | None = None,
    group: str | None = None,
    weight: Annotated[str | None, Parameter(alias="--sample-weight")] = None,
    seed: int = 0,
    costs: CostFlags | None = None,
    columns: ColumnFlags = ColumnFlags(),
    file: FileFlags = FileFlags(),
    n_jobs: int | None = None,
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Compare several methods by cross-validation on the same splits of a table.

    Parameters
    ----------
    method
        A comma-separated list of tree, stream, trie, sliq, sprint, vfdt and trie-class. The default is the
        first three.
    metric
        The metric by which to rank. The default is accuracy or, with `--cost-matrix`, expected_cost.
    resampling
        How to split the rows. The default is cv, stratified k-fold cross-validation; loo is leave-one-out.
    folds
        The number of folds for cv and `--group` (default 10), or of test periods for `--time` (default 5).
    repeats
        The number of repetitions of holdout (default 10), bootstrap (default 50) or cv (default 1).
    test_size
        The fraction of the rows in the test set of a holdout split (default 0.4).
    time
        A column for time series cross-validation: each period is predicted from the earlier ones.
    group
        A column for group k-fold: rows with the same value stay in one fold. It is not used as a feature.
    weight
        A column of sample weights.
    seed
        The random seed of the splits.
    n_jobs
        The number of threads. The default is all cores.
    json
        Print the result as JSON.
    quiet
        Hide the progress output.
    """
    from clearwood.evaluation.cross_validation import load_cross_validation_data

    method_names = _parse_method_names(method or [_DEFAULT_METHODS])
    cross_validator = make_cross_validator(
        resampling=resampling,
        folds=folds,
        repeats=repeats,
        test_size=test_size,
        time=time,
        group=group,
        seed=seed,
    )
    passed_flags = list_passed_flags(costs)
    # Collects the warnings of all fits, so that each is printed once and not for every split.
    fit_progress = CollectedProgress()
    with open_progress(quiet) as progress:
        cv_data = load_cross_validation_data(
            file.make_source(data),
            target,
            weight,
            roles=columns.make_role_spec(),
            progress=progress,
            time=time,
            group=group,
        )
        resources = Resources(n_jobs=n_jobs, limits_entire_process=True, progress=fit_progress)
        role_params = cv_data.merge_roles(RoleSpec()).to_parameters()
        fit_functions = {}
        for name in method_names:
            learner = LEARNERS_BY_METHOD[name]
            params = learner.params_class(**convert_flags(name, passed_flags), **role_params)
            fit_model = partial(learner.fit, params=params, resources=resources)
            fit_functions[name] = cv_data.make_fit_function(fit_model, n_jobs)
        # Every method's `params` has the same cost matrix and positive class.
        comparison = cv_data.compare(
            fit_functions,
            cross_validator,
            cost_matrix=params.cost_matrix,
            metric=metric,
            pos_label=params.pos_label,
            progress=progress,
        )
        for warning in list(dict.fromkeys(fit_progress.warnings))[:_MAX_FIT_WARNINGS]:
            progress.warn(warning)
    print_text(f"{comparison.to_json() if json else comparison}\n")


def _parse_method_names(flag_values: list[str]) -> list[str]:
    """Split the comma-separated values of `--method`, and raise on an unknown name."""
    names = [name.strip() for value in flag_values for name in value.split(",")]
    for name in names:
        if name not in LEARNERS_BY_METHOD:
            raise InputError(f"There is no method {name!r}. {suggest_choice(name, list(LEARNERS_BY_METHOD))}")
    return names
