"""StreamTreeClassifier."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from clearwood.data.metadata import HandleUnknown
from clearwood.data.rows import has_keys, to_mapping
from clearwood.data.schema import UNNAMED_TARGET
from clearwood.data.values import Category
from clearwood.estimators.base import BaseTreeClassifier
from clearwood.estimators.conventions import flatten_target
from clearwood.estimators.locking import Locked, hold_lock
from clearwood.estimators.tree import TreeClassifier
from clearwood.exceptions import InputError
from clearwood.export.stream import list_drift_events
from clearwood.learners.base import Model
from clearwood.learners.registry import LEARNERS
from clearwood.learners.stream.fit import StreamConfig, TrainingPass
from clearwood.learners.stream.model import StreamModel
from clearwood.learners.stream.params import LeafPrediction, SplitRule
from clearwood.serialization.model_file import load_model
from clearwood.utils.arrays import Array


class StreamTreeClassifier(Locked, BaseTreeClassifier[StreamModel]):
    """An online decision tree (a Hoeffding tree) that adapts to concept drift in bounded memory.

    It learns from each row once. Columns, categories and classes may appear at any time. The tree depends
    on the order of the rows, but not on how they are batched.

    Parameters
    ----------
    split_rule : {"auto", "vfdt", "efdt"}, default="auto"
        The statistical test by which a leaf splits. "auto" splits when a Bayes factor exceeds 1 / `delta`.
        "vfdt" [1]_ and "efdt" [2]_ use the Hoeffding bound, as published.
    drift : bool, default=True
        Whether to detect concept drift and replace outdated subtrees, and to let leaves predict from their
        recent class frequencies.
    delta : float, default=None
        The significance level of a split. None means 1e-3 if `split_rule` is "auto", and otherwise 1e-7.
    tau : float, default=0.05
        VFDT breaks a tie between columns once the Hoeffding bound is below this.
    grace_period : int, default=None
        The minimum number of rows between a leaf's split attempts. None means 32 if `split_rule` is "auto",
        and otherwise 200.
    leaf_prediction : {"auto", "majority", "naive-bayes", "adaptive"}, default="auto"
        How leaves predict. "adaptive" uses the predictor with the lowest recent Brier score at each leaf.
        "auto" means "adaptive" if `split_rule` is "auto", and otherwise "majority".
    max_depth : int, default=None
        The maximum depth of the tree, which never exceeds 200.
    memory_limit : str or int, default=None
        The maximum memory that training adds, such as "500MB" or a number of bytes. None means "1GB". At
        the limit, the leaves with the fewest errors stop collecting statistics, so the tree grows slower.
    initial_tree : TreeClassifier or path, default=None
        A fitted tree, or its model file, to warm-start from.
    n_passes : int, default=1
        The number of passes (epochs) that `fit` makes over the table.
    categorical_features : list of str, int or bool, default=None
        Numeric columns to treat as categorical, by name, index or mask. Text columns always are.
    ordinal_features : dict, default=None
        For each ordinal column, its categories in ascending order.
    ignore_features : list of str, int or bool, default=None
        Columns to exclude, by name, glob pattern, index or mask.
    include_features : list of str, int or bool, default=None
        The only columns to use, in the same forms, such as ``["age", "pay_*"]``.
    handle_unknown : {"warn", "error", "ignore"}, default="warn"
        What prediction does with a category that did not occur in training.
    class_weight : dict or "balanced", default=None
        The weight of each class, for imbalanced data. "balanced" follows the class counts so far.
    cost_matrix : array-like of shape (n_classes, n_classes) or dict, default=None
        The misclassification cost for each true class (rows) and predicted class (columns), or
        ``{true: {predicted: cost}}``. A cost that names a class applies once that class has occurred.
    pos_label : str, int or bool, default=None
        The positive class, which thresholds, rules and metrics refer to. The default is the second of two.
    threshold : float, default=None
        The decision threshold for two classes: the positive one is predicted from this probability up.
    n_jobs : int, default=None
        The number of threads for prediction. None means all cores.
    verbose : bool, default=False
        Whether to print progress to stderr.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels so far, sorted.
    n_features_in_ : int
        The number of columns so far.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names. Defined only if the input has names.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's fraction of the total impurity decrease in the current tree.
    drift_log_ : list of dict
        The last 200 subtree replacements, oldest first, with the row, location and cause of each.
    learning_curve_ : list of dict
        The test-then-train accuracy and the number of leaves, at up to 400 points of the stream.

    See Also
    --------
    TreeClassifier : An exact decision tree, trained on a whole table.

    References
    ----------
    .. [1] Domingos and Hulten, "Mining High-Speed Data Streams".
    .. [2] Manapragada, Webb and Salehi, "Extremely Fast Decision Tree".

    Examples
    --------
    >>> import clearwood as cw
    >>> X, y = cw.datasets.agrawal(10_000, function=1, noise=0)
    >>> tree = cw.StreamTreeClassifier()
    >>> y_pred = tree.test_then_train(X, y)
    >>> bool((y_pred == y.to_numpy()).mean() > 0.95)
    True
    >>> tree.learn_one(X.row(0, named=True), y[0])
    >>> tree.predict_one({"age": 45})
    'B'
    """

    _learner = LEARNERS["stream"]
    _shared_params = ("initial_tree",)

    def __init__(
        self,
        *,
        split_rule: SplitRule = "auto",
        drift: bool = True,
        delta: float | None = None,
        tau: float = 0.05,
        grace_period: int | None = None,
        leaf_prediction: LeafPrediction = "auto",
        max_depth: int | None = None,
        memory_limit: str | int | None = None,
        initial_tree: Any = None,
        n_passes: int = 1,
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
        self.split_rule = split_rule
        self.drift = drift
        self.delta = delta
        self.tau = tau
        self.grace_period = grace_period
        self.leaf_prediction = leaf_prediction
        self.max_depth = max_depth
        self.memory_limit = memory_limit
        self.initial_tree = initial_tree
        self.n_passes = n_passes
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

    def _make_config(self, initial_tree: Model | None) -> StreamConfig:
        return StreamConfig(self._make_params(initial_tree=initial_tree), self.memory_limit)

    def _load_initial_tree(self) -> Model | None:
        if self.initial_tree is None:
            return None
        if isinstance(self.initial_tree, str | os.PathLike):
            return load_model(self.initial_tree)
        if not hasattr(self.initial_tree, "model_"):
            raise InputError("initial_tree must be a fitted TreeClassifier, or the path of its model file.")
        return self.initial_tree.model_

    def _make_training_pass(self) -> TrainingPass:
        model = self.__dict__.get("model_")
        initial_tree = None if model else self._load_initial_tree()
        return TrainingPass(model, self._make_config(initial_tree), self._make_progress())

    @hold_lock
    def set_params(self, **params: Any) -> Self:
        """Set `params`. A fitted tree continues to learn with them, but keeps its column roles."""
        super().set_params(**params)
        if "model_" in self.__dict__ and params.keys() & self.model_.parameters.keys():
            config = self._make_config(initial_tree=None)
            online_tree = self.model_.online_tree
            budget = config.budget if "memory_limit" in params else online_tree.budget
            online_tree.configure(config.params, budget)
            roles = {name: self.model_.parameters[name] for name in config.params.roles.to_parameters()}
            self.model_.parameters.update(config.to_parameters() | roles)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in self.__dict__ and bool(self.model_.online_tree.target.categories)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from scratch on the table or file `X`, in row order. `y` is the labels or their column."""
        return self._fit_model(X, y, sample_weight, initial_tree=self._load_initial_tree())

    @hold_lock
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Continue training on `X` and `y`. `classes` is optional, and declares classes before they occur."""
        model = self._make_training_pass().learn(X, flatten_target(y), sample_weight, classes=classes)
        return self._set_model(model)

    @hold_lock
    def test_then_train(self, X: Any, y: Any, sample_weight: Any = None) -> Array:
        """Predict each row of `X` and then learn it (prequential evaluation), and return the predictions.

        The first prediction of an empty tree is None.
        """
        id_batches: list[Array] = []
        model = self._make_training_pass().learn(
            X,
            flatten_target(y),
            sample_weight,
            on_predictions=lambda predictions: id_batches.append(predictions.predicted_ids),
        )
        self._set_model(model)
        class_ids = np.concatenate(id_batches)
        label_by_id = model.labels_by_class_id
        if class_ids[0] < 0:
            label_by_id = np.array([*label_by_id.tolist(), None], object)
        return label_by_id[class_ids]

    def _initialize_model(self, first_row: Any) -> None:
        config = self._make_config(self._load_initial_tree())
        names = list(map(str, to_mapping(first_row, [])))
        has_feature_names = has_keys(first_row)
        roles = config.params.roles.resolve(names, UNNAMED_TARGET, has_feature_names)
        self._set_model(config.make_model(roles, UNNAMED_TARGET, has_feature_names=has_feature_names))

    def learn_one(self, x: Any, y: Any, w: float | None = None) -> None:
        """Learn the row `x`, a dict or a sequence, with the label `y` and the sample weight `w`.

        An absent key is a missing value, and a new key adds a column.
        """
        with self._lock:  # `hold_lock` would add a call to every row.
            if "model_" not in self.__dict__:
                self._initialize_model(x)
            self.model_.row_processor.learn(x, y, w)

    def _prepare_to_predict(self, row: Any) -> bool:
        """Load `initial_tree` if there is no model yet. Return True if the tree has a class to predict."""
        if "model_" not in self.__dict__ and self.initial_tree is not None:
            self._initialize_model(row)
        return self.__sklearn_is_fitted__()

    def predict_one(self, x: Any) -> Category | None:
        """Return the predicted class of the row `x`, or None if no class has occurred yet."""
        with self._lock:
            has_classes = "model_" in self.__dict__ and self.model_.row_processor.classes
            if has_classes or self._prepare_to_predict(x):
                return self.model_.row_processor.predict(x)
            return None

    @hold_lock
    def predict_proba_one(self, x: Any) -> dict[Category, float]:
        """Return the probability of each class so far for the row `x`."""
        return self.model_.row_processor.predict_proba(x) if self._prepare_to_predict(x) else {}

    @hold_lock
    def with_majority_leaves(self) -> TreeClassifier:
        """Return a fixed tree with the same splits and majority-class leaves, which every format exports."""
        model = self._get_fitted_model().with_majority_leaves()
        return TreeClassifier(**model.parameters)._set_model(model)

    @property
    @hold_lock
    def drift_log_(self) -> list[dict[str, Any]]:
        """The last 200 subtree replacements, oldest first, with the row, location and cause of each."""
        return list_drift_events(self._get_fitted_model())

    @property
    @hold_lock
    def learning_curve_(self) -> list[dict[str, Any]]:
        """The test-then-train accuracy and the number of leaves, at up to 400 points of the stream."""
        return self._get_fitted_model().compute_learning_curve()

    def for_river(self) -> Any:
        """Return this estimator as a River classifier, for River's evaluations and pipelines."""
        from clearwood.estimators.river import RiverTree

        return RiverTree(self)
