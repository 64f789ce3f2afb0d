"""An adapter from StreamTreeClassifier to River's classifier interface."""

import copy
from typing import Any

from river import base
from sklearn.base import clone


class RiverTree(base.Classifier):  # type: ignore[misc]
    """Delegates to `tree`, a StreamTreeClassifier."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Any, y: Any, w: float | None = None) -> None:
        self.tree.learn_one(x, y, w)

    def predict_one(self, x: Any, **_: Any) -> Any:
        return self.tree.predict_one(x)

    def predict_proba_one(self, x: Any, **_: Any) -> Any:
        return self.tree.predict_proba_one(x)

    def clone(self, new_params: Any = None, include_attributes: bool = False) -> RiverTree:
        """Return a copy with `new_params`: the tree's parameters, or "tree", which River's ensembles pass."""
        params = dict(new_params or {})
        tree = params.pop("tree", self.tree)
        duplicate = copy.deepcopy(tree) if include_attributes else clone(tree)
        return RiverTree(duplicate.set_params(**params))
