"""TrieClassifier."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from clearwood.data.metadata import HandleUnknown
from clearwood.data.values import Category
from clearwood.estimators.base import BaseClassifier
from clearwood.estimators.conventions import flatten_target
from clearwood.estimators.locking import Locked, hold_lock
from clearwood.exceptions import InputError
from clearwood.learners.registry import LEARNERS
from clearwood.learners.trie.model import TrieModel
from clearwood.learners.trie.params import Variant
from clearwood.learners.trie.partial_fit import partial_fit
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads, resolve_thread_count

# The parameters that are read at prediction time, and so need no refit.
_PREDICTION_PARAMS = {"criteria", "n_neighbors", "search_budget", "class_weight", "cost_matrix", "threshold"}


class TrieClassifier(Locked, BaseClassifier[TrieModel]):
    """A nearest-neighbor classifier that stores its training rows in a trie, and explains by example.

    Duplicate training rows are merged into one weighted *case*. Categorical columns and missing values need
    no preprocessing. A saved or pickled model contains the training rows.

    Parameters
    ----------
    variant : {"auto", "published"}, default="auto"
        "auto" learns a distance metric, and predicts by a distance-weighted vote of the nearest cases.
        "published" is Trie-Class [1]_, which decides between two candidate grid cells by six criteria.
    n_neighbors : int, default=None
        The maximum number of cases that vote. With None, every scored case votes unless its vote would be
        negligible. Only for `variant="auto"`.
    search_budget : int or None, default=256
        The maximum number of cases whose distance one search computes. With None, the search is exact.
        `variant="published"` ignores it.
    intervals : int or dict, default=None
        The number of equal-width intervals of each numeric column; None means 10. A dict maps a column to a
        count, or to `{"interval": width, "range": [low, high]}`. Only for `variant="published"`.
    purity : float, default=None
        The fraction of an interval's rows that one class needs for the interval to be semi-exclusive; None
        means 0.75. Only for `variant="published"`.
    criteria : list of str, default=None
        The decision criteria to use, from "semi-exclusive", "distance", "shape", "strength", "frequency" and
        "majority"; None means all. Only for `variant="published"`.
    categorical_features : list of str, int or bool, default=None
        Numeric columns to treat as categorical, by name, position or mask. Text is always categorical.
    ordinal_features : dict, default=None
        For each ordinal column, its categories from lowest to highest.
    ignore_features : list of str, int or bool, default=None
        Columns to exclude, by name, glob pattern, position or mask.
    include_features : list of str, int or bool, default=None
        The only columns to use, as in `["age", "pay_*"]`.
    handle_unknown : {"warn", "error", "ignore"}, default="warn"
        What prediction does with a category that was not seen in training.
    class_weight : dict or "balanced", default=None
        The weight of each class, for imbalanced data. Like `cost_matrix` and `threshold`, it changes the
        predicted classes but not the probabilities.
    cost_matrix : array-like of shape (n_classes, n_classes) or dict, default=None
        The cost of each prediction (columns) for each true class (rows), or `{true: {predicted: cost}}`.
    pos_label : str, int or bool, default=None
        The positive class, which thresholds, rules and metrics refer to. The default is the second of two.
    threshold : float, default=None
        With two classes, the probability from which the positive class is predicted.
    n_jobs : int, default=None
        The number of threads; None means all cores. It does not change the results.
    verbose : bool, default=False
        Whether to print each step of a fit to stderr.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, in the order of the columns of `predict_proba`.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's fraction of the expected distance or, for `variant="published"`, of the total relevance.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen in `fit`. Defined only if `X` had names.

    See Also
    --------
    TreeClassifier : A decision tree, which can be exported as rules, SQL, ONNX or PMML.
    RelevanceSelector : Feature selection by the scores that this classifier uses.

    References
    ----------
    .. [1] S. P. Serendero Sáez, "Methods for Knowledge Discovery in Data", PhD thesis, Seville, 2004.

    Examples
    --------
    >>> import clearwood as cw
    >>> X, y = cw.datasets.agrawal(2_000, function=1, noise=0)
    >>> trie = cw.TrieClassifier().fit(X, y)
    >>> trie.score(*cw.datasets.agrawal(500, function=1, noise=0, seed=1)) > 0.95
    True

    The nearest case of a training row is that row, and it has the largest vote.

    >>> trie.kneighbors(X[:3], n_neighbors=1, return_distance=False).tolist()
    [[0], [1], [2]]
    >>> trie.explain(X[:1])[0].cases[0].row
    0
    """

    _learner = LEARNERS["trie"]

    def __init__(
        self,
        *,
        variant: Variant = "auto",
        n_neighbors: int | None = None,
        search_budget: int | None = 256,
        intervals: Any = None,
        purity: float | None = None,
        criteria: Sequence[str] | None = None,
        categorical_features: Any = None,
        ordinal_features: Mapping[Any, Sequence[Any]] | None = None,
        ignore_features: Any = None,
        include_features: Any = None,
        handle_unknown: HandleUnknown = "warn",
        class_weight: Any = None,
        cost_matrix: Any = None,
        pos_label: Any = None,
        threshold: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.variant = variant
        self.n_neighbors = n_neighbors
        self.search_budget = search_budget
        self.intervals = intervals
        self.purity = purity
        self.criteria = criteria
        self.categorical_features = categorical_features
        self.ordinal_features = ordinal_features
        self.ignore_features = ignore_features
        self.include_features = include_features
        self.handle_unknown = handle_unknown
        self.class_weight = class_weight
        self.cost_matrix = cost_matrix
        self.pos_label = pos_label
        self.threshold = threshold
        self.n_jobs = n_jobs
        self.verbose = verbose

    @hold_lock
    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        `criteria`, `n_neighbors`, `search_budget`, `class_weight`, `cost_matrix`, `threshold` and
        `handle_unknown` take effect without a refit.
        """
        super().set_params(**params)
        if self.__sklearn_is_fitted__():
            self.model_.update_parameters({name: params[name] for name in params.keys() & _PREDICTION_PARAMS})
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on `X`, a table or a file. `y` and `sample_weight` are values, or name columns of `X`."""
        return self._fit_model(X, y, sample_weight)

    @hold_lock
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of `X` as cases. `classes` optionally declares labels that `y` does not have yet.

        The model is refitted whenever the total weight has grown by 25%, or a class is new.
        """
        y = flatten_target(y)
        with Threads(resolve_thread_count(self.n_jobs)) as threads:
            model = partial_fit(
                self.__dict__.get("model_"),
                X,
                y,
                sample_weight=sample_weight,
                classes=classes,
                params=self._make_params(),
                threads=threads,
                progress=self._make_progress(),
            )
        return self._set_model(model)

    @hold_lock
    def predict_one(self, row: Any) -> Category:
        """Return the class of `row`, which is a dict or a sequence of all column values."""
        model = self._get_fitted_model()
        class_indices = model.costs.choose_classes(model.predict_row_proba(row))
        return model.schema.classes.item(class_indices.item())

    @hold_lock
    def predict_proba_one(self, row: Any) -> dict[Category, float]:
        """Return the probability of each class for `row`, which is as for `predict_one`."""
        probabilities = self._get_fitted_model().predict_row_proba(row)[0]
        return dict(zip(self.classes_.tolist(), probabilities.tolist(), strict=True))

    @hold_lock
    def kneighbors(self, X: Any, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find the nearest cases of each row of `X`.

        Parameters
        ----------
        X : table or path
            The query rows.
        n_neighbors : int, default=None
            The number of cases for each row. None means the estimator's `n_neighbors`, or else 5.
            `variant="published"` returns at most 2: one case of each candidate cell.
        return_distance : bool, default=True
            Whether to return `distances`.

        Returns
        -------
        distances : ndarray of shape (n_rows, n_neighbors)
            Only if `return_distance` is true.
        rows : ndarray of shape (n_rows, n_neighbors)
            The zero-based index of each case's first occurrence in the training data.
        """
        model = self._get_fitted_model()
        with Threads(resolve_thread_count(self.n_jobs)) as threads:
            distances, case_indices = model.find_nearest_cases(X, n_neighbors, threads)
        rows = model.cases.first_rows[case_indices]
        return (distances, rows) if return_distance else rows

    @hold_lock
    def training_rows(self, rows: Any) -> Any:
        """Return the training `rows`, indices as from `kneighbors`, with their labels as a Polars frame."""
        import polars as pl

        model = self._get_fitted_model()
        requested_rows = np.ravel(rows)
        first_rows = model.cases.first_rows
        order = np.argsort(first_rows)
        # Without the last element, searchsorted cannot return an index past the end.
        case_indices = order[np.searchsorted(first_rows[order][:-1], requested_rows)]
        unknown_rows = requested_rows[first_rows[case_indices] != requested_rows]
        if len(unknown_rows):
            raise InputError(
                f"Row {unknown_rows[0]} is not a case: it duplicates an earlier row, was dropped in "
                "training, or is out of range."
            )
        labels = self.classes_[model.cases.labels[case_indices]].tolist()
        columns = model.decode_cases(case_indices) | {model.schema.target.name: labels}
        return pl.DataFrame(columns, strict=False)

    @property
    @hold_lock
    def feature_importances_(self) -> Array:
        """Each column's fraction of the expected distance or, if published, of the total relevance."""
        return self._get_fitted_model().compute_importances()
