"""clearwood edit."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from cyclopts import Parameter

from clearwood.cli.console import check_not_a_table, check_output, open_progress, print_json, print_text
from clearwood.cli.options import DataArgument, FileFlags, OptionalPath, PathArgument, ScoringFlags
from clearwood.exceptions import InputError, truncate_text
from clearwood.utils.stores.paths import AnyPath

if TYPE_CHECKING:
    from clearwood.editing.rows import LabeledRows
    from clearwood.evaluation.results import Evaluation
    from clearwood.learners.batch.model import TreeModel

_SCORE_TITLES = {"accuracy": "Accuracy", "auc": "ROC AUC", "log_loss": "Log loss", "expected_cost": "Cost"}


class _NodeEdit(NamedTuple):
    node_id: int
    apply: Callable[[TreeModel], TreeModel]
    removes_subtree: bool = False


def edit(
    model: PathArgument,
    data: DataArgument,
    /,
    *,
    output: Annotated[OptionalPath, Parameter(alias="-o")] = None,
    candidates: int | None = None,
    split: list[str] | None = None,
    prune: list[int] | None = None,
    grow: list[int] | None = None,
    predict: list[str] | None = None,
    round_thresholds: Annotated[bool, Parameter(name="--round")] = False,
    refit: bool = False,
    test: str | None = None,
    scoring: ScoringFlags = ScoringFlags(),
    file: FileFlags = FileFlags(),
    n_jobs: int | None = None,
    json: bool = False,
    quiet: bool = False,
) -> None:
    """Edit a tree, and print its scores before and after. Node ids are those that `show` prints for MODEL.

    Parameters
    ----------
    model
        The model file of a batch tree.
    output
        The model file to write. Without it, the edits are only scored.
    candidates
        List the best split of each column at this node.
    split
        Set a node's split: `0:income<=50000`, `3:purpose=car,travel`, or `0:income` for that column's best.
    prune
        Make this node a leaf.
    grow
        Train a new subtree at this node.
    predict
        Override a leaf's prediction, as in `7:bad`.
    round_thresholds
        Round each threshold, where at most 1% of its node's rows change branch.
    refit
        Take the counts, probabilities and predictions of the leaves from DATA.
    test
        A test set to score on, in place of DATA.
    n_jobs
        The number of threads. The default is all cores.
    json
        Print the result as JSON.
    quiet
        Show no progress.
    """
    from clearwood.editing import edits
    from clearwood.editing.rebuilding import list_edits
    from clearwood.editing.rows import LabeledRows
    from clearwood.evaluation.evaluate import evaluate_model
    from clearwood.evaluation.fingerprints import TRAINING_ROWS_WARNING
    from clearwood.export.constraints import describe_pooling
    from clearwood.io.adapters.resolution import resolve_source
    from clearwood.serialization.model_file import save_model
    from clearwood.utils.progress import CollectedProgress
    from clearwood.utils.threads import Threads, resolve_thread_count

    has_edits = any((split, prune, grow, predict, round_thresholds, refit))
    if has_edits == (candidates is not None):
        raise InputError(
            "Pass either --candidates, or edits: --split, --prune, --grow, --predict, --round, --refit."
        )
    if data == "-":
        raise InputError("edit reads DATA more than once, so it cannot read stdin. Save the rows to a file.")
    check_output(output, data, test, file.schema, is_model=True)
    check_not_a_table(output)
    original = _load_tree(model)
    with ExitStack() as stack:
        progress = stack.enter_context(open_progress(quiet))
        threads = stack.enter_context(Threads(resolve_thread_count(n_jobs)))
        # Each is read several times, and a query must run only once.
        source = resolve_source(file.make_source(data), stack)
        test_source = resolve_source(file.make_holdout_source(test), stack) if test else source
        rows = LabeledRows(source, scoring.target, scoring.weight, threads, progress)
        if candidates is not None:
            _print_candidates(original, candidates, rows, json)
            return
        edited = original
        for node_edit in _list_node_edits(
            original, rows, split or [], prune or [], grow or [], predict or []
        ):
            edited = node_edit.apply(edited)
        if round_thresholds:
            edited = edits.round_thresholds(edited, rows, edits.DEFAULT_TOLERANCE)
        if refit:
            edited = edits.refit_leaves(edited, rows)
        evaluate = partial(
            evaluate_model,
            X=test_source,
            y=scoring.target,
            sample_weight=scoring.weight,
            cost_matrix=scoring.parse_cost_matrix(),
            n_jobs=n_jobs,
        )
        if not test and any((split, grow, round_thresholds, refit)):  # These edits fit the tree to DATA.
            progress.warn(TRAINING_ROWS_WARNING)
        has_warned = TRAINING_ROWS_WARNING in progress.warnings
        before = evaluate(original, progress=progress, detects_training_rows=not has_warned)
        # Its other warnings would repeat the first ones.
        after_progress = CollectedProgress()
        has_warned = TRAINING_ROWS_WARNING in progress.warnings
        after = evaluate(edited, progress=after_progress, detects_training_rows=not has_warned)
        if TRAINING_ROWS_WARNING in after_progress.warnings:
            progress.warn(TRAINING_ROWS_WARNING)
        scores = {"before": _list_scores(original, before), "after": _list_scores(edited, after)}
        if output:
            save_model(edited, output)
    descriptions = list_edits(edited)[len(list_edits(original)) :]
    if json:
        print_json(
            {"edits": descriptions, **scores, "model": output and str(output), "warnings": progress.warnings}
        )
    else:
        print_text(_format_result(descriptions, scores, describe_pooling(edited), output))


def _load_tree(path: AnyPath) -> TreeModel:
    from clearwood.learners.batch.model import TreeModel
    from clearwood.serialization.model_file import load_model

    model = load_model(path)
    if not isinstance(model, TreeModel):
        raise InputError(
            f"{path} is a {model.learner_name} model. Only a tree from `clearwood train` can be edited."
        )
    return model


def _list_node_edits(
    model: TreeModel,
    rows: LabeledRows,
    splits: list[str],
    pruned: list[int],
    grown: list[int],
    predictions: list[str],
) -> list[_NodeEdit]:
    """Return the edits from the highest node id down, so that none changes the id of a later one's node."""
    from clearwood.cli.edit_specs import parse_node_value, parse_split
    from clearwood.editing import edits

    node_edits = [_NodeEdit(node_id, partial(edits.prune_node, node_id=node_id), True) for node_id in pruned]
    for node_id in grown:
        grow = partial(edits.grow_subtree, node_id=node_id, rows=rows, max_depth=None, max_leaf_nodes=None)
        node_edits.append(_NodeEdit(node_id, grow, removes_subtree=True))
    for text in splits:
        node_id, split = parse_split(text, model.schema.names)
        model.check_node_id(node_id)
        set_split = partial(edits.set_split, node_id=node_id, rows=rows, user_split=split, regrow=None)
        changes_column = split.find_column_index(model.schema) != model.tree.column[node_id]
        node_edits.append(_NodeEdit(node_id, set_split, changes_column))
    for text in predictions:
        node_id, label = parse_node_value(text, "--predict", "7:bad")
        node_edits.append(
            _NodeEdit(node_id, partial(edits.set_leaf_prediction, node_id=node_id, label=label))
        )
    removed_ids = {node_edit.node_id for node_edit in node_edits if node_edit.removes_subtree}
    for node_edit in node_edits:
        model.check_node_id(node_edit.node_id)
        if replaced_ids := removed_ids.intersection(model.list_ancestors(node_edit.node_id)):
            rows.progress.warn(
                f"The edit of node {node_edit.node_id} is lost: that of node {min(replaced_ids)} replaces it."
            )
    return sorted(node_edits, key=lambda node_edit: -node_edit.node_id)


def _print_candidates(model: TreeModel, node_id: int, rows: LabeledRows, as_json: bool) -> None:
    from clearwood.editing.candidates import tabulate_candidates
    from clearwood.evaluation.tables import ResultTable, format_rate, format_weight

    frame = tabulate_candidates(model, node_id, rows)
    if as_json:
        print_json({"candidates": frame.to_dicts()})
        return
    header = ["Left branch", "Score", "Gain", "Left rows", "Right rows", "Left rate", "Right rate"]
    cells = [
        [
            truncate_text(condition, 60),
            f"{score:,.1f}",
            f"{gain:,.1f}",
            *map(format_weight, rest[:2]),
            *map(format_rate, rest[2:]),
        ]
        for _, condition, score, gain, *rest in frame.rows()
    ]
    table = ResultTable(title=f"Best splits of node {node_id}", header=header[: frame.width - 1], rows=cells)
    print_text(f"{table.to_text()}\n")


def _list_scores(model: TreeModel, evaluation: Evaluation) -> dict[str, Any]:
    return {"leaves": model.tree.n_leaves} | {key: getattr(evaluation, key) for key in _SCORE_TITLES}


def _format_result(
    descriptions: list[str],
    scores: dict[str, dict[str, Any]],
    pooling_note: str | None,
    output: AnyPath | None,
) -> str:
    from clearwood.evaluation.tables import ResultTable, format_metric

    before, after = scores["before"], scores["after"]
    cells = [["Leaves", f"{before['leaves']:,}", f"{after['leaves']:,}"]]
    cells += [
        [title, format_metric(before[key]), format_metric(after[key])]
        for key, title in _SCORE_TITLES.items()
        if before[key] is not None
    ]
    paragraphs = [
        "\n".join(f"{description}." for description in descriptions),
        ResultTable(title="", header=["", "Before", "After"], rows=cells).to_text(),
        pooling_note,
        f"Saved to {output}." if output else "Not saved. Pass -o FILE to keep the edited model.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
