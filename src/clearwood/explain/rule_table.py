"""A tree's rules as a data frame, scored on its training rows or on held-out rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from clearwood.data.targets import LabelEncoder
from clearwood.exceptions import InputError, format_option
from clearwood.export.models import require_tree
from clearwood.export.paths import iter_leaf_paths
from clearwood.export.readable import ConditionFormatter
from clearwood.export.sql_filters import FilterWriter
from clearwood.learners.base import Model
from clearwood.tree.costs import find_class_index
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array
from clearwood.utils.checks import check_fractions
from clearwood.utils.forking import check_polars_threads
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count


@dataclass(frozen=True, kw_only=True)
class RuleOptions:
    label: Any  # the class to score every rule for, or None for the class that each predicts
    min_precision: float | None
    dialect: str
    table: str

    def __post_init__(self) -> None:
        check_fractions(self, "min_precision")


@dataclass(frozen=True)
class _RuleCounts:
    """Sums of sample weights."""

    rows: Array  # float64 (nodes,)
    true_positives: Array  # float64 (nodes,): the rows of the class that the node is scored for
    class_rows: Array  # float64 (classes,): over all nodes


def build_rule_table(
    model: Model,
    X: Any,
    y: Any,
    sample_weight: Any,
    options: RuleOptions,
    n_jobs: int | None,
    progress: Progress,
) -> pl.DataFrame:
    """Return a row for each leaf of `model`. If `X` is None, the scores are those of the training rows."""
    check_polars_threads()
    tree = require_tree(model, "Rules")
    schema = model.schema
    filter_writer = FilterWriter(tree, schema, options.dialect, options.table)
    scored_classes = tree.predicted_class
    if options.label is not None:
        class_index = find_class_index(schema.target, options.label, format_option("label"))
        scored_classes = np.full_like(scored_classes, class_index)
    if X is not None:
        counts = _count_held_out_rows(model, X, y, sample_weight, scored_classes, n_jobs, progress)
    elif y is None and sample_weight is None:
        counts = _count_training_rows(tree, scored_classes)
    else:
        raise InputError(f"{format_option('y')} and {format_option('sample_weight')} require held-out rows.")

    scores = _score_leaves(tree, scored_classes, counts)
    if options.min_precision is not None:
        scores = scores.filter(pl.col("precision") >= options.min_precision)
    leaves = scores["leaf"].to_list()
    paths = dict(iter_leaf_paths(tree, schema))
    formatter = ConditionFormatter(tree, schema)
    classes = pl.Series(schema.classes.tolist())
    return pl.DataFrame(
        [
            scores["leaf"],
            pl.Series("condition", [formatter.format_path(paths[leaf]) for leaf in leaves], pl.String),
            classes.gather(tree.predicted_class[leaves]).alias("prediction"),
            classes.gather(scored_classes[leaves]).alias("label"),
            *scores.select("rows", "precision", "lift", "recall", "cumulative_recall"),
            pl.Series("sql", [filter_writer.format_path(paths[leaf]) for leaf in leaves], pl.String),
        ]
    )


def _count_training_rows(tree: Tree, scored_classes: Array) -> _RuleCounts:
    return _RuleCounts(
        rows=tree.counts.sum(axis=1),
        true_positives=tree.counts[np.arange(len(scored_classes)), scored_classes],
        class_rows=tree.counts[tree.left < 0].sum(axis=0),
    )


def _count_held_out_rows(
    model: Model,
    X: Any,
    y: Any,
    sample_weight: Any,
    scored_classes: Array,
    n_jobs: int | None,
    progress: Progress,
) -> _RuleCounts:
    target = model.schema.target
    n_classes = len(target.categories)
    # For each node, the rows of other classes and then those of its scored class.
    node_counts = np.zeros(2 * len(scored_classes))
    class_rows = np.zeros(n_classes)
    label_encoder = LabelEncoder(target)
    with (
        Threads(resolve_thread_count(n_jobs)) as threads,
        model.open_reader(X, threads, progress, target.name if y is None else y, sample_weight) as reader,
    ):
        for table, y_true, weights in reader.iter_labeled_tables(label_encoder):
            [leaves] = model.compute_outputs(table, ["leaf"], threads)
            is_true_positive = scored_classes[leaves] == y_true
            node_counts += np.bincount(2 * leaves + is_true_positive, weights, len(node_counts))
            class_rows += np.bincount(y_true, weights, n_classes)[:n_classes]
    if not node_counts.any():
        raise InputError("There are no labeled rows to score.")
    label_encoder.report_unseen(progress)
    true_positives = node_counts[1::2]
    return _RuleCounts(node_counts[::2] + true_positives, true_positives, class_rows)


def _score_leaves(tree: Tree, scored_classes: Array, counts: _RuleCounts) -> pl.DataFrame:
    """Return the leaves by class and then by decreasing precision. A ratio of 0 to 0 is null."""
    leaves = np.flatnonzero(tree.left < 0)
    rows = counts.rows[leaves]
    frame = pl.DataFrame(
        {
            "leaf": leaves,
            "class_index": scored_classes[leaves],
            "rows": rows if (rows % 1).any() else rows.astype(np.int64),
            "true_positives": counts.true_positives[leaves],
            "class_rows": counts.class_rows[scored_classes[leaves]],
        }
    )
    true_positives = pl.col("true_positives")
    class_rows = pl.col("class_rows")
    precision = true_positives / pl.col("rows")
    return (
        frame.with_columns(
            precision=precision,
            lift=precision * rows.sum() / class_rows,
            recall=true_positives / class_rows,
        )
        .fill_nan(None)
        .sort("class_index", -pl.col("precision"), -pl.col("rows"), "leaf", nulls_last=True)
        .with_columns(
            cumulative_recall=(true_positives.cum_sum().over("class_index") / class_rows).fill_nan(None)
        )
    )
