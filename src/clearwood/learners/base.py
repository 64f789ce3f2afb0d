"""The interface of a fitted model, whichever learner made it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Self

import numpy as np

from clearwood.data.metadata import HandleUnknown
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.io.encoded_batches import EncodedReader
from clearwood.io.model_inputs import open_reader
from clearwood.learners.drift_reference import DriftReference
from clearwood.tree.costs import find_positive_class_index, make_costs
from clearwood.tree.leaf_models import LeafModel
from clearwood.tree.nodes import Tree
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads
from clearwood.utils.version import __version__

# For each row: its class, that class's index, every class's probability, or the id of its leaf.
Output = Literal["label", "decision", "probabilities", "leaf"]
FINGERPRINT_KEY = "fingerprint_of_the_training_rows"
SNAPSHOT_KEY = "taken_from"  # in the provenance of a batch tree that was copied from a stream tree


class Model(ABC):
    """Exporters, explainers, reports and serializers import models, and never the reverse."""

    learner_name: ClassVar[str]  # its key in the registry
    predicts_by_leaf: ClassVar[bool] = False  # True if a row's leaf determines all of its outputs
    allows_absent_keys: ClassVar[bool] = False  # True if a key that one row lacks is a missing value
    save_warning: ClassVar[str | None] = None
    parameters: dict[str, Any]  # by the estimator's parameter names
    provenance: Mapping[str, str] = MappingProxyType({})

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @property
    @abstractmethod
    def used_feature_indices(self) -> list[int]:
        """The indices in the schema of the columns that predictions depend on."""

    @abstractmethod
    def compute_outputs(
        self, table: EncodedTable, outputs: Sequence[Output], threads: Threads
    ) -> list[Array]:
        """Return one array for each of `outputs`, with an element or a row for each row of `table`."""

    @abstractmethod
    def summarize(self) -> dict[str, Any]:
        """Return at least the keys "target", "rows", "classes" (their counts) and "importances"."""

    @property
    def positive_class_index(self) -> int:
        """The index of the class `pos_label`. The default is 1, which is meaningful only for two classes."""
        return find_positive_class_index(self.schema.target, self.parameters.get("pos_label"))

    @property
    def tree_view(self) -> Tree | None:
        """The model's current splits and leaves, or None if it is not a tree."""
        return None

    @property
    def leaf_models(self) -> dict[int, LeafModel]:
        """By node index, for each leaf that does more than return its class frequencies."""
        return {}

    def load_drift_reference(self, threads: Threads) -> DriftReference:
        """Return the training distributions of the used columns, or none if the model cannot know them."""
        return {}

    def estimate_leaf_rows(self) -> Array | None:
        """Return how the training rows divide among the leaves of `tree_view`, or None if that is unknown."""
        return None

    def set_handle_unknown(self, policy: HandleUnknown) -> None:
        self.parameters["handle_unknown"] = policy

    def with_majority_leaves(self) -> Model:
        """Return this model without its `leaf_models`."""
        return self

    def with_threshold(self, threshold: float) -> Self:
        """Return a copy that predicts the positive class at probabilities of at least `threshold`."""
        make_costs(self.schema.target, np.ones(len(self.schema.target.categories)), None, None, threshold)
        model = copy.deepcopy(self)
        model.parameters |= {"threshold": float(threshold), "cost_matrix": None}
        model.provenance = {**self.provenance, "threshold": f"{threshold}, set after training"}
        model._apply_threshold(float(threshold))
        return model

    def _apply_threshold(self, threshold: float) -> None:  # noqa: B027
        """Update any stored decisions."""

    def open_reader(
        self, X: Any, threads: Threads, progress: Progress, y: Any = None, sample_weight: Any = None
    ) -> AbstractContextManager[EncodedReader]:
        """Open any table, to be read by this model's schema."""
        handle_unknown = self.parameters["handle_unknown"]
        used_indices = self.used_feature_indices
        return open_reader(X, y, sample_weight, self.schema, used_indices, handle_unknown, threads, progress)


def make_provenance(file_name: str | None, fingerprint: str | None) -> dict[str, str]:
    provenance = {
        "trained_by": f"Clearwood {__version__}",
        "trained_on": file_name,
        FINGERPRINT_KEY: fingerprint,
    }
    return {name: value for name, value in provenance.items() if value}
