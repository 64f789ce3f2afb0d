"""The base classes of the three estimators, and `load`."""

import copy
import os
from collections.abc import Mapping
from html import escape
from typing import Any, ClassVar, Self, cast

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from clearwood.data.metadata import HandleUnknown
from clearwood.data.rows import is_row_dict
from clearwood.estimators.conventions import flatten_target, set_input_tags
from clearwood.estimators.explaining import TreeExplanationMixin
from clearwood.estimators.locking import Lockable, hold_lock
from clearwood.evaluation.accuracy import compute_accuracy
from clearwood.explain.explanations import Explanation, Explanations
from clearwood.explain.path_matrix import build_path_matrix
from clearwood.explain.rows import explain_row_dict, explain_rows
from clearwood.export.models import export_model
from clearwood.learners.base import Model, Output
from clearwood.learners.registry import LEARNERS, LearnerSpec
from clearwood.learners.resources import Resources
from clearwood.prediction.arrays import predict_array
from clearwood.serialization.model_file import (
    deserialize_from_bytes,
    load_model,
    save_model,
    serialize_to_bytes,
)
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array
from clearwood.utils.checks import check_choices
from clearwood.utils.progress import PrintedProgress, Progress
from clearwood.utils.stores.paths import to_path

_NOTEBOOK_DEPTH = 4


class BaseClassifier[ModelType: Model](Lockable, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that delegates to a learner, and holds the fitted model as `model_`."""

    model_: ModelType
    _learner: ClassVar[LearnerSpec]
    # The parameters that cannot be deep-copied, which clones therefore share.
    _shared_params: ClassVar[tuple[str, ...]] = ()

    def _make_params(self, **fit_inputs: Any) -> Any:
        """Return the learner's `Params`. `fit_inputs` add to, or replace, this estimator's parameters."""
        return self._learner.params_class.from_mapping(vars(self) | fit_inputs)

    def _fit_model(self, X: Any, y: Any, sample_weight: Any, **fit_inputs: Any) -> Self:
        learner = self._learner
        optional_resources = {name: getattr(self, name) for name in learner.resource_names}
        resources = Resources(n_jobs=self.n_jobs, progress=self._make_progress(), **optional_resources)
        model = learner.fit(X, flatten_target(y), sample_weight, self._make_params(**fit_inputs), resources)
        return self._set_model(cast(ModelType, model))

    def _predict(self, X: Any, output: Output) -> Array:
        return predict_array(self._get_fitted_model(), X, output, self.n_jobs, getattr(self, "client", None))

    def _make_progress(self) -> Progress:
        return PrintedProgress() if self.verbose else Progress()

    def set_params(self, **params: Any) -> Self:
        """Set the parameters in `params`, and return this estimator.

        `handle_unknown` also applies to a model that is already fitted.
        """
        super().set_params(**params)
        if "handle_unknown" in params and "model_" in self.__dict__:
            check_choices(self, handle_unknown=HandleUnknown)
            self.model_.set_handle_unknown(self.handle_unknown)
        return self

    def _set_model(self, model: ModelType) -> Self:
        with self._lock:
            self.model_ = model
        return self

    def _get_fitted_model(self) -> ModelType:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in self.__dict__

    @property
    @hold_lock
    def classes_(self) -> Array:
        """The class labels, in the order of the columns of `predict_proba`."""
        return self._get_fitted_model().schema.classes

    @property
    def n_features_in_(self) -> int:
        """The number of feature columns in training, including ignored ones."""
        return len(self._get_fitted_model().schema.columns)

    @property
    def feature_names_in_(self) -> Array:
        """The names of the feature columns. It is defined only if they had names in training."""
        if not self._get_fitted_model().schema.has_feature_names:
            raise AttributeError("feature_names_in_ is undefined: the training data had no column names.")
        return np.array(self.model_.schema.names, dtype=object)

    @hold_lock
    def predict(self, X: Any) -> Array:
        """Predict the class of each row.

        Parameters
        ----------
        X : table
            A data frame, an array, a dict of columns, a list of dicts, a path or a `Source`.
            Columns are matched to those of training by name, and categories by value.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predicted labels.
        """
        return self._predict(X, "label")

    @hold_lock
    def predict_proba(self, X: Any) -> Array:
        """Predict the class probabilities of each row.

        Parameters
        ----------
        X : table
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._predict(X, "probabilities")

    def predict_log_proba(self, X: Any) -> Array:
        """Predict the natural logarithms of the class probabilities of each row.

        Parameters
        ----------
        X : table
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The logarithms, in the order of `classes_`. A probability of 0 gives -inf.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @hold_lock
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy on labeled rows.

        Parameters
        ----------
        X : table
            As in `predict`.
        y : array-like of shape (n_rows,), str or int
            The true labels, or the name or index of their column in `X`.
        sample_weight : array-like of shape (n_rows,) or str, optional
            The row weights, or the name of their column in `X`.

        Returns
        -------
        float
            The weighted fraction of rows that are predicted correctly.
        """
        return compute_accuracy(self._get_fitted_model(), X, flatten_target(y), sample_weight, self.n_jobs)

    @hold_lock
    def explain(self, X: Any) -> Explanations | Explanation:
        """Explain the prediction of each row.

        Parameters
        ----------
        X : table or dict
            A table as in `predict`, or one row as a dict from column names to values.

        Returns
        -------
        Explanations or Explanation
            A sequence with one explanation for each row, to print or to read by field. A tree's has the
            `steps` of its decision path, and a trie's has its nearest training rows as `cases`.
            One row gives its explanation alone.
        """
        if is_row_dict(X):
            return explain_row_dict(self._get_fitted_model(), X, Progress())
        return explain_rows(self._get_fitted_model(), X, self.n_jobs, Progress())

    @hold_lock
    def export(self, format: str = "text", **options: Any) -> Any:
        """Export the model in another format.

        Parameters
        ----------
        format : {"text", "rules", "json", "dot", "svg", "sql", "onnx", "pmml"}, default="text"
            A trie has only "text" and "json".
        **options
            "text", "dot" and "svg" take `max_depth`. "sql" takes `table`, `dialect`, `keep`, `proba`,
            `leaf` and `reasons`. "onnx" takes `missing`.

        Returns
        -------
        str or bytes
            The exported model, which is bytes for "onnx".
        """
        return export_model(self._get_fitted_model(), format, **options)

    @hold_lock
    def report(
        self,
        path: str | os.PathLike[str],
        X: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        cost_matrix: Any = None,
        by: Any = None,
        bins: Any = None,
        title: str | None = None,
        notes: str | None = None,
        examples: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write a self-contained HTML report on the model.

        Parameters
        ----------
        path : str or path
            The file to write.
        X, y, sample_weight : optional
            Test rows, as in `score`. With them, the report includes evaluation metrics.
        cost_matrix : array-like or dict, optional
            The misclassification costs for those metrics. The default is the model's.
        by, bins : optional
            The groups of the test rows for which to show metrics too, as in `clearwood.evaluate`.
        title : str, optional
            The title of the report.
        notes : str, optional
            Text to include in the report.
        examples : bool, default=False
            Whether the report on a trie shows some of its training rows.
        storage_options : dict, optional
            The credentials and settings of the object store that `path` is in, as in `Source`.
        """
        from clearwood.report.builder import ReportOptions, write_report

        options = ReportOptions(
            X=X,
            y=None if y is None else flatten_target(y),
            sample_weight=sample_weight,
            cost_matrix=cost_matrix,
            by=by,
            bins=bins,
            title=title,
            notes=notes,
            include_examples=examples,
        )
        write_report(self._get_fitted_model(), options, to_path(path, storage_options), self._make_progress())

    @hold_lock
    def with_threshold(self, threshold: float) -> Self:
        """Change the decision threshold of a binary classifier, without refitting.

        Parameters
        ----------
        threshold : float
            The minimum probability at which the positive class, `pos_label`, is predicted. It replaces
            any `cost_matrix`.

        Returns
        -------
        estimator
            A fitted copy. This estimator is unchanged.
        """
        model = self._get_fitted_model().with_threshold(threshold)
        estimator = copy.copy(self)
        estimator.threshold = threshold
        estimator.cost_matrix = None
        return estimator._set_model(model)

    @hold_lock
    def save(self, path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a model file, which `clearwood.load` and the command line read.

        Parameters
        ----------
        path : str or path
            The file to write, local or at s3://, gs:// or az://.
        storage_options : dict, optional
            The credentials and settings of the object store that `path` is in, as in `Source`.
        """
        save_model(self._get_fitted_model(), to_path(path, storage_options))
        if self.model_.save_warning:
            self._make_progress().warn(self.model_.save_warning)

    @hold_lock
    def _repr_html_(self) -> str:
        """Return HTML for a notebook: the top of the tree as SVG, or a trie's text export."""
        heading = f"<pre>{escape(repr(self))}</pre>"
        if not self.__sklearn_is_fitted__():
            return heading
        if self.model_.tree_view is None:
            return f"{heading}<pre>{escape(self.export('text'))}</pre>"
        return f'{heading}<div style="overflow:auto">{self.export("svg", max_depth=_NOTEBOOK_DEPTH)}</div>'

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __copy__(self) -> Self:
        duplicate = type(self).__new__(type(self))
        duplicate.__dict__.update({name: value for name, value in vars(self).items() if name != "_lock"})
        return duplicate

    @hold_lock
    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model as its file's bytes, which name no internal class, so later versions load them."""
        state = {name: value for name, value in vars(self).items() if name != "_lock"}
        if "model_" in state:
            state["model_"] = serialize_to_bytes(self.model_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "model_" in state:
            self.model_ = cast(ModelType, deserialize_from_bytes(state["model_"]))

    def __sklearn_clone__(self) -> Self:
        """Clone as scikit-learn does, but pass `_shared_params` by reference."""
        shared_params = {name: getattr(self, name) for name in self._shared_params}
        copyable = copy.copy(self).set_params(**dict.fromkeys(shared_params))
        return BaseEstimator.__sklearn_clone__(copyable).set_params(**shared_params)

    def __sklearn_tags__(self) -> Any:
        return set_input_tags(super().__sklearn_tags__())


class BaseTreeClassifier[ModelType: Model](BaseClassifier[ModelType], TreeExplanationMixin):
    """A classifier whose model is a decision tree, trained in batch or on a stream."""

    def _get_tree(self) -> Tree:
        return cast(Tree, self._get_fitted_model().tree_view)

    @hold_lock
    def apply(self, X: Any) -> Array:
        """Find the leaf that each row reaches.

        Parameters
        ----------
        X : table
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The node ids of the leaves, as in `export("json")`.
        """
        return self._predict(X, "leaf")

    @hold_lock
    def decision_path(self, X: Any) -> csr_matrix:
        """Find the nodes that each row passes through.

        Parameters
        ----------
        X : table
            As in `predict`.

        Returns
        -------
        sparse matrix of shape (n_rows, n_nodes)
            In CSR format, with a 1 for each node from the root to the row's leaf, by node id.
        """
        return build_path_matrix(self._get_tree().left, self.apply(X))

    @hold_lock
    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return self._get_tree().n_leaves

    @hold_lock
    def get_depth(self) -> int:
        """Return the maximum depth: the number of splits on the longest path from the root to a leaf."""
        return self._get_tree().compute_depth()

    @property
    @hold_lock
    def feature_importances_(self) -> Array:
        """Each column's fraction of the total decrease in impurity, of shape (n_features_in_,)."""
        return self._get_tree().compute_importances(self.n_features_in_)


def load(path: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None) -> Any:
    """Load a fitted estimator from a model file.

    A model file holds no pickle, so loading one runs none of its content as code.

    Parameters
    ----------
    path : str or path
        A file written by an estimator's `save`, by `clearwood train` or by `clearwood stream`.
    storage_options : dict, optional
        The credentials and settings of the object store that `path` is in, as in `Source`.

    Returns
    -------
    TreeClassifier, StreamTreeClassifier or TrieClassifier
        A fitted estimator of the class that matches the model, with the parameters of training.

    Raises
    ------
    InputError
        If `path` is not a valid model file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import clearwood as cw
    >>> X, y = cw.datasets.agrawal(1000, function=1, noise=0)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "model.cw")
    ...     cw.TreeClassifier(max_depth=3).fit(X, y).save(path)
    ...     tree = cw.load(path)
    >>> tree.max_depth, tree.score(X, y)
    (3, 1.0)
    """
    model = load_model(to_path(path, storage_options))
    learner = LEARNERS[model.learner_name]
    estimator_class = getattr(learner.import_learner_module("estimators"), learner.estimator_name)
    return estimator_class(**model.parameters)._set_model(model)
