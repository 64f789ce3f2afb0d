"""The best split of each column in one node."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from clearwood.data.table import EncodedTable, TrainingData
from clearwood.editing.nodes import EncodedSplit, get_encoded_split, make_stump
from clearwood.editing.rebuilding import make_plan
from clearwood.editing.rows import LabeledRows, select_node_rows
from clearwood.export.readable import ConditionFormatter
from clearwood.learners.batch.grown_tree import resolve_splits
from clearwood.learners.batch.growth import GrowthLimits, grow_tree
from clearwood.learners.batch.in_memory import SprintLists
from clearwood.learners.batch.model import TreeModel
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.tree.impurity import compute_split_gains
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

if TYPE_CHECKING:
    import polars as pl


class Candidate(NamedTuple):
    split: EncodedSplit
    score: float
    gain: float
    child_counts: Array  # float64 (2, classes)


def find_column_split(node_data: TrainingData, column: int, plan: TrainingPlan) -> Candidate | None:
    """Return the best split of `column` that the model's parameters allow, or None if there is none."""
    table = EncodedTable(plan.schema, node_data.table.n_rows, {column: node_data.table.columns[column]})
    lists = SprintLists.from_data(replace(node_data, table=table), plan.criterion, Threads(1))
    grown = grow_tree(
        lists,
        node_data.count_classes(),
        plan.is_categorical,
        plan.criterion,
        GrowthLimits(max_depth=1),
        Progress(),
    )
    if len(grown.left) == 1:
        return None
    return Candidate(
        split=get_encoded_split(resolve_splits(grown, plan.schema), 0),
        score=float(grown.splits["score"][0]),
        gain=float(compute_split_gains(grown.counts, grown.left, plan.criterion)[0]),
        child_counts=grown.counts[1:] / plan.count_per_row,
    )


def format_split(split: EncodedSplit, plan: TrainingPlan) -> str:
    """Return the condition of the left branch of `split`."""
    _, left_node, _ = ConditionFormatter(make_stump(split), plan.schema).iter_nodes()
    return left_node.text


def tabulate_candidates(model: TreeModel, node_id: int, rows: LabeledRows) -> pl.DataFrame:
    """Return a row for the best split of each column at `node_id`, in descending order of score."""
    import polars as pl

    model.check_node_id(node_id)
    columns = model.schema.used_indices
    data = rows.read(model, columns)
    plan = make_plan(model, data)
    node_data = select_node_rows(model, node_id, data, rows.threads)
    results = rows.threads.map(
        lambda column: find_column_split(node_data, column, plan),
        columns,
        node_data.table.n_rows,  # With few rows in a column, threads would only contend for the GIL.
    )
    candidates = sorted(filter(None, results), key=lambda candidate: -candidate.score)
    counts = np.reshape([candidate.child_counts for candidate in candidates], (-1, 2, data.n_classes))
    sizes = counts.sum(axis=2)
    fields = {
        "column": pl.Series([plan.schema.names[item.split.column] for item in candidates], dtype=pl.String),
        "condition": pl.Series([format_split(item.split, plan) for item in candidates], dtype=pl.String),
        "score": np.array([item.score for item in candidates]),
        "gain": np.array([item.gain for item in candidates]),
        "left_rows": sizes[:, 0],
        "right_rows": sizes[:, 1],
    }
    if data.n_classes == 2:
        rates = counts[:, :, model.positive_class_index] / sizes
        fields |= {"left_rate": rates[:, 0], "right_rate": rates[:, 1]}
    return pl.DataFrame(fields)
