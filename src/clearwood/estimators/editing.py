"""The methods of `TreeClassifier` that edit a fitted tree."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from clearwood.editing import candidates, edits
from clearwood.editing.rows import LabeledRows
from clearwood.editing.user_splits import MissingBranch, UserSplit
from clearwood.estimators.base import BaseTreeClassifier
from clearwood.estimators.conventions import flatten_target
from clearwood.io.adapters.resolution import open_resolved_source
from clearwood.learners.batch.model import TreeModel
from clearwood.utils.threads import Threads, resolve_thread_count

if TYPE_CHECKING:
    import polars as pl


class EditableTreeClassifier(BaseTreeClassifier[TreeModel]):
    """Each `with_` method returns a fitted copy, whose provenance logs the edit."""

    @contextmanager
    def _open_rows(self, X: Any, y: Any, sample_weight: Any) -> Iterator[LabeledRows]:
        with Threads(resolve_thread_count(self.n_jobs)) as threads, open_resolved_source(X) as source:
            yield LabeledRows(source, flatten_target(y), sample_weight, threads, self._make_progress())

    def _copy_with_model(self, model: TreeModel) -> Self:
        return copy.copy(self)._set_model(model)

    def find_candidate_splits(self, node_id: int, X: Any, y: Any, sample_weight: Any = None) -> pl.DataFrame:
        """Find the best split of each column at a node.

        Parameters
        ----------
        node_id : int
            A node's id, as in `export("text")`. The root is 0.
        X, y, sample_weight
            Labeled rows, as in `fit`.

        Returns
        -------
        polars.DataFrame
            The best splits first, with the `column`, the `condition` of the left branch, its `score` (the
            `gain` less any penalty), `left_rows` and `right_rows`. With two classes, also the rates of the
            positive class, `left_rate` and `right_rate`.
        """
        with self._open_rows(X, y, sample_weight) as rows:
            return candidates.tabulate_candidates(self._get_fitted_model(), node_id, rows)

    def with_split(
        self,
        node_id: int,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        column: str | int,
        threshold: Any = None,
        categories: Any = None,
        missing: MissingBranch = "auto",
        regrow: bool | None = None,
    ) -> Self:
        """Set the split of a node, and recount every node.

        Parameters
        ----------
        node_id, X, y, sample_weight
            As in `find_candidate_splits`.
        column : str or int
            The column to split. Without `threshold` or `categories`, its best split is used.
        threshold : number, date or ordinal category, optional
            Values up to this go left.
        categories : list, optional
            The categories that go left.
        missing : {"auto", "left", "right"}, default="auto"
            The branch of missing values. "auto" is the one with the higher gain.
        regrow : bool, optional
            Whether to grow new subtrees below the split. By default they are grown if it replaces a split on
            another column. Otherwise a split on the same column keeps its subtrees, and any other gets
            two leaves.

        Returns
        -------
        TreeClassifier
            A fitted copy.

        Raises
        ------
        InputError
            If the split breaks `monotonic_cst` or `min_samples_leaf`.
        """
        split = UserSplit(column=column, threshold=threshold, categories=categories, missing=missing)
        with self._open_rows(X, y, sample_weight) as rows:
            return self._copy_with_model(
                edits.set_split(self._get_fitted_model(), node_id, rows, split, regrow)
            )

    def with_pruned_node(self, node_id: int) -> Self:
        """Make a node a leaf.

        Parameters
        ----------
        node_id : int
            The id of a node that has a split.

        Returns
        -------
        TreeClassifier
            A fitted copy.
        """
        return self._copy_with_model(edits.prune_node(self._get_fitted_model(), node_id))

    def with_grown_subtree(
        self,
        node_id: int,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
    ) -> Self:
        """Train a new subtree at a node with the model's parameters, and recount every node.

        Parameters
        ----------
        node_id, X, y, sample_weight
            As in `find_candidate_splits`.
        max_depth, max_leaf_nodes : int, optional
            The limits of the subtree. Without either, it gets what the model's limits leave to it, and at
            least one split.

        Returns
        -------
        TreeClassifier
            A fitted copy.
        """
        with self._open_rows(X, y, sample_weight) as rows:
            model = edits.grow_subtree(self._get_fitted_model(), node_id, rows, max_depth, max_leaf_nodes)
        return self._copy_with_model(model)

    def with_leaf_prediction(self, node_id: int, label: Any) -> Self:
        """Override the class that a leaf predicts. Its probabilities do not change.

        Parameters
        ----------
        node_id : int
            The id of a leaf. The override lasts through later edits and thresholds, while it is one.
        label
            One of `classes_`.

        Returns
        -------
        TreeClassifier
            A fitted copy.

        Raises
        ------
        InputError
            If the prediction breaks `monotonic_cst`.
        """
        return self._copy_with_model(edits.set_leaf_prediction(self._get_fitted_model(), node_id, label))

    def with_refitted_leaves(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Keep the splits, and take the counts, probabilities and predictions from new rows.

        Parameters
        ----------
        X, y, sample_weight
            Labeled rows, as in `fit`. A leaf that none reaches gets its parent's probabilities.

        Returns
        -------
        TreeClassifier
            A fitted copy.
        """
        with self._open_rows(X, y, sample_weight) as rows:
            return self._copy_with_model(edits.refit_leaves(self._get_fitted_model(), rows))

    def with_rounded_thresholds(
        self, X: Any, y: Any, sample_weight: Any = None, *, tolerance: float = edits.DEFAULT_TOLERANCE
    ) -> Self:
        """Move each threshold on a number to the roundest one nearby, and recount every node.

        Parameters
        ----------
        X, y, sample_weight
            Labeled rows, as in `fit`.
        tolerance : float, default=0.01
            The maximum fraction of a node's rows that may change branch.

        Returns
        -------
        TreeClassifier
            A fitted copy.
        """
        with self._open_rows(X, y, sample_weight) as rows:
            return self._copy_with_model(edits.round_thresholds(self._get_fitted_model(), rows, tolerance))
