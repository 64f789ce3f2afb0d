"""A fitted trie: its cases, their index and its parameters."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from clearwood.data.conversion import to_python_values
from clearwood.data.encoding import UnseenValueHandler, decode_column
from clearwood.data.id_detection import IdTracker
from clearwood.data.incremental import IncrementalSchema
from clearwood.data.metadata import HandleUnknown
from clearwood.data.roles import ColumnRoles
from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable, TrainingData
from clearwood.exceptions import InputError
from clearwood.learners.base import Model, Output
from clearwood.learners.drift_reference import DriftReference, compute_drift_reference
from clearwood.learners.trie.cases import Cases, concatenate_cases
from clearwood.learners.trie.index import TrieIndex
from clearwood.learners.trie.params import TrieParams
from clearwood.learners.trie.row_encoder import RowEncoder
from clearwood.tree.costs import Costs
from clearwood.utils.arrays import Array
from clearwood.utils.checks import is_integer_at_least
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

_DEFAULT_NEIGHBORS = 5
_RELATIVE_WEIGHT_SCALE = 2**30  # the integer that the largest of fractional weights becomes


@dataclass(frozen=True, kw_only=True)
class InputState:
    """What `partial_fit` needs in order to read new rows consistently with the earlier ones."""

    n_rows: int  # read so far, including those that were dropped; later rows are numbered from it
    roles: ColumnRoles
    mean_weight: float | None  # of the user's relative weights; None for frequency weights
    # Cached between calls of partial_fit, and not saved. If None, it is rebuilt from the model's schema.
    incremental_schema: IncrementalSchema | None = None
    # By name, for the columns that partial_fit dropped as ids and restores if they repeat. Not saved.
    id_trackers: dict[str, IdTracker] = field(default_factory=dict)


class TrieModel(Model):
    learner_name = "trie"
    save_warning = "A trie's model file holds its training rows. Share it only where you could share them."

    def __init__(
        self,
        cases: Cases,
        index: TrieIndex,
        parameters: dict[str, Any],
        *,
        input_state: InputState,
        provenance: Mapping[str, str],
        weight_at_fit: float,
    ) -> None:
        """`weight_at_fit` is the total weight of the cases on which `index` was fitted."""
        self.index = index
        self.parameters = parameters
        self.input_state = input_state
        self.provenance = provenance
        self.weight_at_fit = weight_at_fit
        self.counts = cases.count_classes()
        self._schema = cases.table.schema
        self._case_chunks = [cases]  # concatenated on demand, so that adding cases does not copy them all
        self._unseen_handler = UnseenValueHandler(parameters)
        self._is_index_shared = False  # with a snapshot, so that it must be copied before a change

    @property
    def schema(self) -> Schema:
        return self._schema

    @cached_property
    def params(self) -> TrieParams:
        return TrieParams.from_mapping(self.parameters)

    @cached_property
    def costs(self) -> Costs:
        return self.params.make_costs(self.schema.target, self.counts)

    @cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self.schema, self.index.column_indices, self._unseen_handler)

    @cached_property
    def names_by_importance(self) -> list[str]:
        """The names of the used columns, by decreasing feature importance."""
        column_indices = self.index.column_indices
        order = np.argsort(-self.index.compute_importances(), kind="stable")
        return [self.schema.names[column_indices[position]] for position in order]

    def _clear_cached_properties(self) -> None:
        for name in ("params", "costs", "_row_encoder", "names_by_importance"):
            vars(self).pop(name, None)

    def update_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Replace those of the model's parameters that are in `parameters`, without refitting."""
        self.parameters.update(parameters)
        self._clear_cached_properties()

    def set_handle_unknown(self, policy: HandleUnknown) -> None:
        self.update_parameters({"handle_unknown": policy})

    def _apply_threshold(self, threshold: float) -> None:
        self._clear_cached_properties()

    @property
    def used_feature_indices(self) -> list[int]:
        return sorted(self.index.column_indices)

    @property
    def cases(self) -> Cases:
        if len(self._case_chunks) > 1:
            self._case_chunks = [concatenate_cases(self._case_chunks, self.schema)]
        return self._case_chunks[0]

    def compute_outputs(
        self, table: EncodedTable, outputs: Sequence[Output], threads: Threads
    ) -> list[Array]:
        if "leaf" in outputs:
            raise InputError("A trie has no leaf ids. Use explain to get the cases behind a prediction.")
        probabilities = self.index.predict_proba(table, self.params, threads)
        arrays = {"probabilities": probabilities}
        if "decision" in outputs or "label" in outputs:
            arrays["decision"] = self.costs.choose_classes(probabilities)
        if "label" in outputs:
            arrays["label"] = self.schema.classes[arrays["decision"]]
        return [arrays[output] for output in outputs]

    def load_drift_reference(self, threads: Threads) -> DriftReference:
        """Compute the distributions from the cases, so that they include those of `partial_fit`."""
        cases = self.cases
        count_per_row = 1.0
        if (cases.weights % 1).any():
            count_per_row = _RELATIVE_WEIGHT_SCALE / float(cases.weights.max())
        weights = np.ceil(cases.weights * count_per_row).astype(np.int64)
        data = TrainingData(cases.table, cases.labels, weights, None if count_per_row == 1 else count_per_row)
        return compute_drift_reference(self.schema, self.used_feature_indices, data, threads)

    def predict_row_proba(self, row: Any) -> Array:
        """Return the (1, classes) probabilities of one `row`, given as `predict_one` takes it."""
        return self.index.predict_row_proba(self._row_encoder.encode(row), self.schema, self.params)

    def find_nearest_cases(self, X: Any, n_neighbors: int | None, threads: Threads) -> tuple[Array, Array]:
        """Return the distances and case indices of the neighbors of `X`, each (rows, n_neighbors)."""
        params = self.params
        max_neighbors = self.index.max_neighbors
        if n_neighbors is None:
            n_neighbors = min(params.n_neighbors or _DEFAULT_NEIGHBORS, max_neighbors)
        if not is_integer_at_least(n_neighbors, 1) or n_neighbors > max_neighbors:
            raise InputError(
                f"n_neighbors must be from 1 to {max_neighbors:,}, the number of cases that this trie can "
                f"return; got {n_neighbors!r}."
            )
        with self.open_reader(X, threads, Progress()) as reader:
            tables = list(reader.iter_tables())
        results = [self.index.find_nearest_cases(table, n_neighbors, params, threads) for table in tables]
        distances, case_indices = map(np.concatenate, zip(*results, strict=True))
        return distances, case_indices

    def decode_cases(self, case_indices: Array) -> dict[str, list[Any]]:
        """Return the original values of the cases at `case_indices`, by column name."""
        columns = self.schema.columns
        return {
            columns[index].name: to_python_values(decode_column(values[case_indices], columns[index]))
            for index, values in self.cases.table.columns.items()
        }

    def add_cases(self, cases: Cases) -> None:
        """Append `cases` without refitting. Their schema must have this model's classes and column types."""
        self._schema = cases.table.schema
        self.counts = self.counts + cases.count_classes()  # A new array, since a snapshot may share this one.
        self._case_chunks.append(cases)
        self._clear_cached_properties()
        if self._is_index_shared:
            self.index = copy.deepcopy(self.index)
            self._is_index_shared = False
        self.index.add_cases(cases, get_all_cases=lambda: self.cases)

    def pop_incremental_schema(self) -> IncrementalSchema | None:
        """Remove and return the cached incremental schema, so that a failed update cannot corrupt it."""
        incremental_schema = self.input_state.incremental_schema
        self.input_state = replace(self.input_state, incremental_schema=None)
        return incremental_schema

    def record_update(self, input_state: InputState, provenance: Mapping[str, str]) -> None:
        """Store the state after a `partial_fit` that did not refit this model."""
        self.input_state = input_state
        self.provenance = provenance

    def take_snapshot(self) -> TrieModel:
        """Return a copy that later calls of `partial_fit` leave unchanged."""
        cases = self.cases
        self._is_index_shared = True
        snapshot = copy.copy(self)
        snapshot.parameters = dict(self.parameters)
        snapshot._case_chunks = [cases]
        return snapshot

    def compute_importances(self) -> Array:
        """Return the feature importance of each column of the schema."""
        importances = np.zeros(len(self.schema.columns))
        importances[self.index.column_indices] = self.index.compute_importances()
        return importances

    def summarize(self) -> dict[str, Any]:
        importances = self.compute_importances()
        return {
            "target": self.schema.target.name,
            "rows": round(self.counts.sum()),
            "classes": dict(zip(self.schema.target.categories, self.counts.tolist(), strict=True)),
            "cases": sum(map(len, self._case_chunks)),
            "importances": {
                self.schema.names[index]: float(importances[index]) for index in self.used_feature_indices
            },
        }
