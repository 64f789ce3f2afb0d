"""The index of variant="published", which is Trie-Class as in the thesis.

A query has two candidate cells, of different classes. Six criteria score each, and the candidate with the
larger merit, the weighted sum of its scores, wins. A criterion's weight follows from two percentages on
held-out rows: its ambit (how often it prefers one candidate) and its precision (how often that is correct).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from clearwood.data.table import EncodedTable
from clearwood.learners.trie.cases import Cases
from clearwood.learners.trie.grids import IntervalGrid, is_semi_exclusive
from clearwood.learners.trie.index import TrieIndex
from clearwood.learners.trie.params import CRITERIA, TrieParams
from clearwood.learners.trie.published_search import TIE_TOLERANCE, CellTrie, build_cell_trie, find_candidates
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

_MAX_BLOCK_CODES = 2**16  # rows times attributes


def compute_criterion_weight(ambit: float, precision: float) -> float:
    """Evaluate equation 6.7 on percentages, with its two variables exchanged as in the thesis's own table."""
    if not ambit:
        return 0.0
    return (2 * ambit / 3 + 1) / (3 * precision / (2 * ambit) + 1) + 3 * ambit + 2 * precision


def compute_shape_distance(first_codes: Array, second_codes: Array) -> Array:
    """Return the L1 distance between the differences of consecutive codes, along the last axis."""
    return np.abs(np.diff(first_codes, axis=-1) - np.diff(second_codes, axis=-1)).sum(axis=-1)


class MeritCalibration(NamedTuple):
    slope: float = 2.0  # of the logistic function from a merit margin to a probability
    miss_rate: float = 0.0  # the fraction of the rows for which neither candidate has the true class


class CandidatePairs(NamedTuple):
    """The two candidates of each query. If there is only one class, they are the same entry."""

    entries: Array  # int64 (queries, 2)
    labels: Array  # int64 (queries, 2)
    distances: Array  # float64 (queries, 2)
    scores: Array  # float64 (queries, 2, criteria)

    @property
    def score_margins(self) -> Array:
        """(queries, criteria): the scores of the first candidate minus those of the second."""
        return self.scores[:, 0] - self.scores[:, 1]


@dataclass(kw_only=True)
class TrieClassIndex(TrieIndex):
    grids: list[IntervalGrid]  # in order of decreasing relevance
    relevances: Array  # float64 (attributes,)
    purity: float
    trie: CellTrie
    prior: Array
    ambits: Array = field(default_factory=lambda: np.zeros(len(CRITERIA)))
    precisions: Array = field(default_factory=lambda: np.zeros(len(CRITERIA)))
    calibration: MeritCalibration = field(default_factory=MeritCalibration)
    look_ahead: float = 0.0  # by how many intervals a node may be farther than the nearest, and still tie

    @property
    def column_indices(self) -> list[int]:
        return [grid.column_index for grid in self.grids]

    @property
    def max_neighbors(self) -> int:
        return 2

    def compute_importances(self) -> Array:
        return self.relevances / max(self.relevances.sum(), 1e-300)

    def predict_proba(self, table: EncodedTable, params: TrieParams, threads: Threads) -> Array:
        pairs = self.find_candidate_pairs(table, threads)
        slope, miss_rate = self.calibration
        first_probability = 1 / (1 + np.exp(-slope * self.compute_merit_margins(pairs, params.criteria)))

        # The classes of neither candidate divide miss_rate equally.
        n_classes = len(self.prior)
        other_probability = min(miss_rate / (n_classes - 2), 0.9 / n_classes) if n_classes > 2 else 0.0
        pair_probability = 1 - other_probability * (n_classes - 2)
        rows = np.arange(len(pairs.labels))
        probabilities = np.full((len(rows), n_classes), other_probability)
        probabilities[rows[:, None], pairs.labels] = 0
        probabilities[rows, pairs.labels[:, 0]] += first_probability * pair_probability
        probabilities[rows, pairs.labels[:, 1]] += (1 - first_probability) * pair_probability
        return probabilities

    def find_nearest_cases(
        self, table: EncodedTable, n_neighbors: int, params: TrieParams, threads: Threads
    ) -> tuple[Array, Array]:
        pairs = self.find_candidate_pairs(table, threads)
        return pairs.distances[:, :n_neighbors], self.trie.case_indices[pairs.entries[:, :n_neighbors]]

    def add_cases(self, new_cases: Cases, get_all_cases: Callable[[], Cases]) -> None:
        columns = new_cases.table.schema.columns  # which may have gained categories
        self.grids = [
            replace(grid, n_codes=columns[grid.column_index].unseen_code + 1) if grid.is_categorical else grid
            for grid in self.grids
        ]
        self.trie = build_cell_trie(self.grids, get_all_cases())

    def summarize(self, params: TrieParams) -> dict[str, Any]:
        return super().summarize(params) | {"criteria": self.summarize_criteria(params.criteria)}

    def summarize_criteria(self, criteria: Sequence[str] | None) -> dict[str, dict[str, float]]:
        """Return each criterion's ambit, precision and weight. `criteria` is as for `compute_weights`."""
        rows = zip(CRITERIA, self.ambits, self.precisions, self.compute_weights(criteria), strict=True)
        return {
            name: {"ambit": ambit, "precision": precision, "weight": weight}
            for name, ambit, precision, weight in rows
        }

    def compute_weights(self, criteria: Sequence[str] | None) -> Array:
        """Return the weight of each of CRITERIA, with 0 for those not in `criteria` unless that is None.

        If the held-out rows gave no weight to any selected criterion, each of them has weight 1.
        """
        is_selected = np.array([criteria is None or name in criteria for name in CRITERIA])
        weights = np.array(list(map(compute_criterion_weight, self.ambits, self.precisions, strict=True)))
        weights = weights * is_selected
        return weights if weights.any() else is_selected.astype(np.float64)

    def compute_merit_margins(self, pairs: CandidatePairs, criteria: Sequence[str] | None) -> Array:
        """Return the first candidate's merit minus the second's, divided by the total weight. It is never 0.

        A tie goes to the majority class or, if neither has it, by the criterion with the largest weight.
        """
        weights = self.compute_weights(criteria)
        score_margins = pairs.score_margins
        merit_margins = np.einsum("nk,k->n", score_margins, weights / weights.sum())
        is_majority = pairs.labels == np.argmax(self.prior)
        majority_signs = np.where(is_majority[:, 0], 1, -1)
        top_criterion_signs = np.where(score_margins[:, np.argmax(weights)] < 0, -1, 1)
        tie_signs = np.where(is_majority.any(axis=1), majority_signs, top_criterion_signs)
        return np.where(np.abs(merit_margins) < TIE_TOLERANCE, tie_signs * TIE_TOLERANCE, merit_margins)

    def find_candidate_pairs(self, table: EncodedTable, threads: Threads) -> CandidatePairs:
        """Find and score the two candidates of each row of `table`."""
        block_rows = max(_MAX_BLOCK_CODES // max(len(self.grids), 1), 1)
        blocks = threads.map(
            lambda start: self._score_block(table.take(slice(start, start + block_rows))),
            range(0, max(table.n_rows, 1), block_rows),
            100 * table.n_rows,
        )
        return CandidatePairs(*map(np.concatenate, zip(*blocks, strict=True)))

    def _score_block(self, table: EncodedTable) -> CandidatePairs:
        trie = self.trie
        queries = np.empty((table.n_rows, len(self.grids)), np.int32)
        for attribute, grid in enumerate(self.grids):
            queries[:, attribute] = grid.encode(table.get_column(grid.column_index))
        matches = find_candidates(trie, queries, self.look_ahead)
        entries = np.where(matches.entries < 0, matches.entries[:, :1], matches.entries)
        labels = trie.labels[entries]

        # These arrays broadcast to (queries, 2, attributes).
        cell_codes = trie.codes.T[entries]
        query_codes = queries[:, None, :]
        joint_rows = np.minimum(trie.code_offsets[:-1] + query_codes, trie.code_offsets[1:] - 1)
        joint_indices = (joint_rows, labels[:, :, None])
        categorical_terms = (cell_codes != query_codes) * (1 - trie.joint_probabilities[joint_indices])
        numeric_terms = np.abs(cell_codes - query_codes) / np.maximum(np.diff(trie.code_offsets) - 1, 1)
        semi_exclusive_mask = is_semi_exclusive(trie.joint_probabilities, self.purity)[joint_indices]

        distances = np.where(trie.is_categorical, categorical_terms, numeric_terms).sum(axis=2)
        total_frequencies = np.maximum(matches.frequencies.sum(axis=1, keepdims=True), 1e-300)
        is_first_candidate = np.array([True, False])
        scores = {
            "semi-exclusive": semi_exclusive_mask.sum(axis=2) / max(len(self.grids), 1),
            "distance": 1 - _divide_by_row_max(distances),
            "shape": 1 - _divide_by_row_max(compute_shape_distance(cell_codes, query_codes)),
            "strength": _divide_by_row_max(matches.strengths),
            "frequency": matches.frequencies / total_frequencies,
            "majority": (labels == np.argmax(self.prior)) & is_first_candidate,
        }
        stacked_scores = np.stack([scores[name] for name in CRITERIA], axis=2)
        return CandidatePairs(entries, labels, distances, stacked_scores)


def _divide_by_row_max(values: Array) -> Array:
    return values / np.maximum(values.max(axis=1, keepdims=True), 1e-300)
