"""The scikit-learn estimator of the batch decision tree."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from clearwood.data.metadata import HandleUnknown
from clearwood.data.values import Category
from clearwood.estimators.editing import EditableTreeClassifier
from clearwood.learners.batch.params import Algorithm, Criterion, ObjectiveName, Pruning, Search, SubsetSearch
from clearwood.learners.registry import LEARNERS


class TreeClassifier(EditableTreeClassifier):
    """A decision tree classifier with exact splits, trained in memory, out of core or on a cluster.

    It takes categorical columns, dates and missing values without preprocessing.

    Parameters
    ----------
    algorithm : {"auto", "histogram", "sliq", "sprint"}, default="auto"
        How the best splits are found. Each gives the same tree, and "auto" picks the fastest.
    criterion : {"auto", "gini", "entropy"}, default="auto"
        The split criterion. "auto" is entropy with a penalty for the bits that encode the split, which
        removes the bias toward high-cardinality columns.
    subsets : {"auto", "greedy"}, default="auto"
        The search for the subset of categories in a categorical split. "greedy" is that of SLIQ.
    pruning : {"auto", "none", "mdl-full", "mdl-partial", "mdl-hybrid"}, default="auto"
        The pruning method, which limits overfitting. "auto" selects its strength by cross-validation.
        The minimum description length (MDL) methods are those of SLIQ.
    search : {"auto", "greedy", "thorough"}, default="auto"
        With the default criterion and pruning, "auto" searches for the most accurate tree if at most 32
        leaves or depth 5 are allowed. "thorough" also imitates a random forest, for trees of any size.
        "greedy" takes the best split at each node.
    objective : {"auto", "error", "log_loss"}, default="auto"
        What pruning and the search minimize. "auto" is mostly errors, but also separates risks that lead to
        the same prediction.
    max_depth : int, optional
        The maximum depth of the tree.
    max_leaf_nodes : int, optional
        The maximum number of leaves.
    min_samples_leaf : int or float, default=1
        The minimum number of rows in a leaf or, if below 1, their minimum fraction of all rows.
    monotonic_cst : dict or array-like of int, optional
        With two classes, 1 or -1 for each column with which the probability of `pos_label` must rise or
        fall, as in {"debt": 1}. The columns may be numbers, dates or ordinals.
    categorical_features : list of str, int or bool, optional
        The numeric columns to treat as categorical, by name, index or mask. Text is always categorical.
    ordinal_features : dict, optional
        For each ordinal column, its categories from lowest to highest.
    ignore_features : list of str, int or bool, optional
        The columns to exclude, by name, glob pattern, index or mask, as in ["id", "pay_*"].
    include_features : list of str, int or bool, optional
        The only columns to use, in the same forms as `ignore_features`.
    handle_unknown : {"warn", "error", "ignore"}, default="warn"
        What prediction does with a category that did not occur in training.
    class_weight : dict or "balanced", optional
        The weight of each class, for imbalanced classes.
    cost_matrix : array-like of shape (n_classes, n_classes) or dict, optional
        The cost of each true class (rows) and prediction (columns), or {true: {predicted: cost}}.
    pos_label : str, int or bool, optional
        The positive class, which thresholds, rules and metrics refer to. The default is the second of two.
    threshold : float, optional
        With two classes, the minimum probability at which the positive class is predicted.
        Like `class_weight` and `cost_matrix`, it affects the splits and `predict`, while `predict_proba`
        keeps the class priors of the data.
    memory_limit : str or int, optional
        A size such as "1GB": the maximum growth of memory during `fit` or, on a cluster, each worker's
        total memory. A table that needs more is processed on disk.
    work_dir : str or path, optional
        The directory for temporary files and checkpoints, from which an interrupted `fit` resumes.
    client : distributed.Client, optional
        The Dask cluster on which to train, and to predict files. It is omitted from pickles.
    n_jobs : int, optional
        The number of threads. The default is all cores.
    verbose : bool, default=False
        Whether to print progress on stderr.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's fraction of the total decrease in impurity.
    n_features_in_ : int
        The number of feature columns in training.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It is defined only if they had names.

    References
    ----------
    Mehta, Agrawal and Rissanen, "SLIQ: A Fast Scalable Classifier for Data Mining".
    Shafer, Agrawal and Mehta, "SPRINT: A Scalable Parallel Classifier for Data Mining".

    Examples
    --------
    >>> import clearwood as cw
    >>> X, y = cw.datasets.agrawal(10_000, function=1, noise=0)
    >>> tree = cw.TreeClassifier().fit(X, y)
    >>> tree.get_n_leaves()
    3
    >>> tree.predict_one({"age": 45})
    'B'
    """

    _learner = LEARNERS["tree"]
    _shared_params = ("client",)

    def __init__(
        self,
        *,
        algorithm: Algorithm = "auto",
        criterion: Criterion = "auto",
        subsets: SubsetSearch = "auto",
        pruning: Pruning = "auto",
        search: Search = "auto",
        objective: ObjectiveName = "auto",
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int | float = 1,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        ordinal_features: Mapping[Any, Sequence[Any]] | None = None,
        ignore_features: Any = None,
        include_features: Any = None,
        handle_unknown: HandleUnknown = "warn",
        class_weight: Any = None,
        cost_matrix: Any = None,
        pos_label: Any = None,
        threshold: float | None = None,
        memory_limit: str | int | None = None,
        work_dir: str | os.PathLike[str] | None = None,
        client: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.algorithm = algorithm
        self.criterion = criterion
        self.subsets = subsets
        self.pruning = pruning
        self.search = search
        self.objective = objective
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.ordinal_features = ordinal_features
        self.ignore_features = ignore_features
        self.include_features = include_features
        self.handle_unknown = handle_unknown
        self.class_weight = class_weight
        self.cost_matrix = cost_matrix
        self.pos_label = pos_label
        self.threshold = threshold
        self.memory_limit = memory_limit
        self.work_dir = work_dir
        self.client = client
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, validation: Any = None) -> Self:
        """Train the tree.

        Parameters
        ----------
        X : table
            A data frame, an array, a dict of columns, a list of dicts, a path or a `Source`.
        y : array-like of shape (n_rows,), str or int
            The labels, or the name or index of their column in `X`.
        sample_weight : array-like of shape (n_rows,) or str, optional
            The row weights, or the name of their column in `X`. Integer weights are frequencies, and
            other weights are relative.
        validation : tuple or table, optional
            A validation set to prune on: a pair (X, y), or a table that has the target column.

        Returns
        -------
        TreeClassifier
            This estimator, fitted.
        """
        return self._fit_model(X, y, sample_weight, validation=validation)

    def predict_one(self, row: Any) -> Category:
        """Return the predicted class of `row`: a dict by column name, or all columns' values in order."""
        model = self._get_fitted_model()
        return model.node_labels[model.row_predictor.find_leaf(row)]

    def predict_proba_one(self, row: Any) -> dict[Category, float]:
        """Return a dict from each class to its probability for `row`, which is as in `predict_one`."""
        model = self._get_fitted_model()
        probabilities = model.tree.probabilities[model.row_predictor.find_leaf(row)]
        return dict(zip(model.schema.target.categories, probabilities.tolist(), strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}
