"""RelevanceSelector."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from clearwood.data.names import match_columns
from clearwood.estimators.conventions import flatten_target, select_rows_and_columns, set_input_tags
from clearwood.io.adapters.resolution import needs_adapter
from clearwood.io.memory import open_memory_table
from clearwood.io.source import to_source
from clearwood.learners.trie.params import TrieParams, Variant
from clearwood.learners.trie.relevance import compute_relevances
from clearwood.utils.arrays import Array
from clearwood.utils.checks import check_integers
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads, resolve_thread_count


class RelevanceSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Univariate feature selection, for tables with categorical columns and missing values.

    Each column is scored alone, so one that matters only in an interaction gets a low score.

    Parameters
    ----------
    k : int or None, default=10
        The number of columns to select. With None, all columns with a positive score are selected.
    variant : {"auto", "published"}, default="auto"
        With "auto", the score is the mutual information with the class in bits, minus its expectation for
        noise. With "published", it is the relevance of Trie-Class [1]_: the fraction of the rows that lie in
        semi-exclusive intervals.
    intervals : int or dict, default=None
        The number of equal-width intervals of each numeric column; None means 10. A dict maps a column to a
        count, or to `{"interval": width, "range": [low, high]}`. Only for `variant="published"`.
    purity : float, default=None
        The fraction of an interval's rows that one class needs for the interval to be semi-exclusive; None
        means 0.75. Only for `variant="published"`.
    categorical_features : list of str, int or bool, default=None
        Numeric columns to treat as categorical, by name, position or mask. Text is always categorical.
    n_jobs : int, default=None
        The number of threads; None means all cores.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features_in_,)
        The score of each column.
    schema_ : Schema
        The names and types of the columns seen in `fit`, by which `transform` matches columns.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen in `fit`. Defined only if `X` had names.

    See Also
    --------
    TrieClassifier : The nearest-neighbor classifier that uses these scores.

    References
    ----------
    .. [1] S. P. Serendero Sáez, "Methods for Knowledge Discovery in Data", PhD thesis, Seville, 2004.

    Examples
    --------
    >>> import clearwood as cw
    >>> X, y = cw.datasets.agrawal(2_000, function=1, noise=0)
    >>> selector = cw.RelevanceSelector(k=1).fit(X, y)
    >>> selector.get_feature_names_out().tolist()
    ['age']
    >>> selector.transform(X).shape
    (2000, 1)
    """

    def __init__(
        self,
        k: int | None = 10,
        *,
        variant: Variant = "auto",
        intervals: Any = None,
        purity: float | None = None,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.k = k
        self.variant = variant
        self.intervals = intervals
        self.purity = purity
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Score each column of `X`. `y` and `sample_weight` are values, or name columns of `X`."""
        check_integers(self, k=1)
        params = TrieParams.from_mapping(vars(self))
        with Threads(resolve_thread_count(self.n_jobs)) as threads:
            self.schema_, self.scores_ = compute_relevances(
                X, flatten_target(y), sample_weight, params, threads, Progress()
            )
        self.n_features_in_ = len(self.scores_)
        self.__dict__.pop("feature_names_in_", None)
        if self.schema_.has_feature_names:
            self.feature_names_in_ = np.array(self.schema_.names, dtype=object)
        return self

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        if self.k is None:
            return self.scores_ > 0
        ranks = np.argsort(np.argsort(-self.scores_, kind="stable"))
        return ranks < self.k

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`, in the same type of table. A file gives a Polars frame."""
        from clearwood.io.frames import read_table

        selected_indices = np.flatnonzero(self._get_support_mask()).tolist()
        source = to_source(X)
        table = read_table(source) if source.is_file or needs_adapter(source) else source.path
        layout = open_memory_table(table).layout
        positions = match_columns(layout.names, layout.has_header, self.schema_, selected_indices)
        return select_rows_and_columns(table, layout.names, positions)

    def __sklearn_tags__(self) -> Any:
        tags = set_input_tags(super().__sklearn_tags__())
        tags.target_tags.required = True
        return tags
