"""The interface that both variants of the trie implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.learners.trie.cases import Cases
from clearwood.learners.trie.params import TrieParams
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads


class TrieIndex(ABC):
    """A search structure over the cases of a `TrieModel`, and the rule that predicts from its results."""

    prior: Array  # float64 (classes,): the class frequencies at the last fit
    calibration: tuple[float, float]  # the two parameters of the variant's probability calibration

    @property
    @abstractmethod
    def column_indices(self) -> list[int]:
        """The schema indices of the columns that the search uses, in the order of the trie's arrays."""

    @property
    @abstractmethod
    def max_neighbors(self) -> int:
        """The largest `n_neighbors` that `find_nearest_cases` accepts."""

    @abstractmethod
    def compute_importances(self) -> Array:
        """Return the normalized feature importance of each of `column_indices`."""

    @abstractmethod
    def predict_proba(self, table: EncodedTable, params: TrieParams, threads: Threads) -> Array:
        """Return the (rows, classes) probabilities of `table`."""

    def predict_row_proba(self, values: Sequence[float], schema: Schema, params: TrieParams) -> Array:
        """Return the (1, classes) probabilities of the row with the encoded `values` in `column_indices`."""
        columns = {index: np.array([value]) for index, value in zip(self.column_indices, values, strict=True)}
        return self.predict_proba(EncodedTable(schema, 1, columns), params, Threads(1))

    @abstractmethod
    def find_nearest_cases(
        self, table: EncodedTable, n_neighbors: int, params: TrieParams, threads: Threads
    ) -> tuple[Array, Array]:
        """Return the distances and case indices of the neighbors of `table`, each (rows, n_neighbors)."""

    @abstractmethod
    def add_cases(self, new_cases: Cases, get_all_cases: Callable[[], Cases]) -> None:
        """Index `new_cases` after the existing cases, without learning anything from them.

        `get_all_cases` returns the existing cases followed by `new_cases`. It takes linear time.
        """

    def summarize(self, params: TrieParams) -> dict[str, Any]:
        """Return the learned parameters, for the JSON export."""
        return {"calibration": self.calibration}
