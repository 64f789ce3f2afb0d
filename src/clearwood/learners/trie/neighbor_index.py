"""The index of variant="auto": a trie of cases under a learned distance, whose nearest cases vote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from clearwood.data.schema import Schema
from clearwood.data.table import EncodedTable
from clearwood.learners.trie import neighbor_search
from clearwood.learners.trie.binning import N_CODES, BinMapper
from clearwood.learners.trie.calibration import VoteCalibration, calibrate_votes
from clearwood.learners.trie.cases import Cases
from clearwood.learners.trie.distance import EMPTY_PREFIX, compute_expected_terms, compute_lower_bounds
from clearwood.learners.trie.index import TrieIndex
from clearwood.learners.trie.neighbor_search import WEIGHTED_LABEL, SearchLimits, SearchWorkspace
from clearwood.learners.trie.nodes import START, Trie, build_subtrie, ensure_capacity, make_empty_trie
from clearwood.learners.trie.params import TrieParams
from clearwood.utils.arithmetic import ceil_divide
from clearwood.utils.arrays import Array
from clearwood.utils.jit import get_unchecked_entry_point
from clearwood.utils.threads import Threads

VOTE_MARGIN = 6.0  # A case does not vote if it is this much farther than the nearest.
_UNLIMITED = 2**40
_MAX_BLOCK_ROWS = 2**14
_MAX_BLOCK_VOTES = 2**20  # rows times classes
_MAX_BLOCK_DISTANCES = 2**25  # bounds the time of one kernel call, and so the latency of Ctrl-C
_MIN_ROOT_SIZE_RATIO = 4  # between the case counts of consecutive roots


def make_search_limits(params: TrieParams) -> SearchLimits:
    """Return the limits of the search for the cases that vote."""
    return SearchLimits(
        budget=int(max(params.search_budget or _UNLIMITED, params.n_neighbors or 0)),
        max_neighbors=int(params.n_neighbors or _UNLIMITED),
        margin=VOTE_MARGIN,
    )


class _QueryBlock(NamedTuple):
    """The arguments of one call of a search kernel."""

    rows: slice
    queries: Array  # uint8 (columns, rows)
    query_order: Array  # int64 (rows,)
    workspace: SearchWorkspace


@dataclass(kw_only=True)
class NeighborIndex(TrieIndex):
    mappers: list[BinMapper]
    terms: Array  # float32 (columns, codes, codes): each column's term of the distance
    code_frequencies: Array  # float64 (columns, codes): positive for each code that some case has
    prior: Array
    calibration: VoteCalibration
    trie: Trie
    weighted_labels: Array  # WEIGHTED_LABEL, by position in the trie
    # The first root has the cases of the last fit. Cases that were added later follow, under further roots.
    roots: list[int]
    n_nodes: int
    n_cases: int
    _lower_bounds: Array = field(init=False)

    def __post_init__(self) -> None:
        self._update_lower_bounds()

    @classmethod
    def from_cases(
        cls,
        cases: Cases,
        case_codes: Array,
        *,
        mappers: list[BinMapper],
        terms: Array,
        code_frequencies: Array,
        prior: Array,
    ) -> Self:
        """Build an index with the default calibration. `case_codes` is uint8 (columns, cases)."""
        index = cls(
            mappers=mappers,
            terms=terms,
            code_frequencies=code_frequencies,
            prior=prior,
            calibration=VoteCalibration(),
            trie=make_empty_trie(len(mappers)),
            weighted_labels=np.zeros(0, WEIGHTED_LABEL),
            roots=[],
            n_nodes=0,
            n_cases=0,
        )
        index._insert_cases(cases, case_codes)
        return index

    @property
    def column_indices(self) -> list[int]:
        return [mapper.column_index for mapper in self.mappers]

    @property
    def max_neighbors(self) -> int:
        return self.n_cases

    def compute_importances(self) -> Array:
        """Return each column's fraction of the expected distance between two rows."""
        expected_terms = compute_expected_terms(self.terms, self.code_frequencies)[:, EMPTY_PREFIX]
        return expected_terms / max(expected_terms.sum(), 1e-300)

    def encode(self, table: EncodedTable, rows: slice = slice(None)) -> Array:
        """Return the codes of these `rows` of `table`, as uint8 (columns, rows)."""
        codes = np.empty((len(self.mappers), len(range(table.n_rows)[rows])), np.uint8)
        for mapper, column_codes in zip(self.mappers, codes, strict=True):
            mapper.encode(table.get_column(mapper.column_index)[rows], out=column_codes)
        return codes

    def predict_proba(self, table: EncodedTable, params: TrieParams, threads: Threads) -> Array:
        limits = make_search_limits(params)
        probabilities = np.empty((table.n_rows, len(self.prior)))

        def predict_block(block: _QueryBlock) -> None:
            probabilities[block.rows] = self._predict_block(block, limits)

        self._run_in_blocks(
            predict_block,
            get_queries=lambda rows: self.encode(table, rows),
            n_rows=table.n_rows,
            max_block_rows=min(_MAX_BLOCK_ROWS, _MAX_BLOCK_VOTES // len(self.prior)),
            limits=limits,
            threads=threads,
        )
        return probabilities

    def predict_row_proba(self, values: Sequence[float], schema: Schema, params: TrieParams) -> Array:
        limits = make_search_limits(params)
        codes = list(map(BinMapper.encode_value, self.mappers, values, strict=True))
        queries = np.array(codes, np.uint8).reshape(len(codes), 1)
        block = _QueryBlock(slice(1), queries, np.zeros(1, np.int64), self._make_workspace(limits))
        return self._predict_block(block, limits)

    def _predict_block(self, block: _QueryBlock, limits: SearchLimits) -> Array:
        """Return the (rows, classes) probabilities of the queries in `block`."""
        votes = np.zeros((len(block.query_order), len(self.prior)))
        arguments = (
            self.trie,
            np.array(self.roots, np.int64),
            self._lower_bounds,
            block.queries,
            block.query_order,
            limits,
            block.workspace,
            self.weighted_labels,
            votes,
        )
        get_unchecked_entry_point(neighbor_search.accumulate_votes, *arguments)(*arguments)
        return calibrate_votes(votes, self.prior, self.calibration)

    def _make_workspace(self, limits: SearchLimits) -> SearchWorkspace:
        return neighbor_search.make_workspace(len(self.mappers), limits, self.n_nodes, self.n_cases)

    def find_nearest_cases(
        self, table: EncodedTable, n_neighbors: int, params: TrieParams, threads: Threads
    ) -> tuple[Array, Array]:
        budget = max(make_search_limits(params).budget, 4 * n_neighbors)
        limits = SearchLimits(budget=budget, max_neighbors=int(n_neighbors), margin=np.inf)
        positions, distances = self.find_neighbors(self.encode(table), limits, threads)
        return distances.astype(np.float64), self.trie.case_indices[positions]

    def find_neighbors(self, queries: Array, limits: SearchLimits, threads: Threads) -> tuple[Array, Array]:
        """Return the trie positions and the distances of the neighbors of `queries`, uint8 (columns, rows).

        Both results are (rows, neighbors), and are padded with -1 and infinity.
        """
        n_rows = queries.shape[1]
        n_neighbors = min(limits.max_neighbors, limits.budget, self.n_cases)
        roots = np.array(self.roots, np.int64)
        positions = np.empty((n_rows, n_neighbors), np.int64)
        distances = np.empty((n_rows, n_neighbors), np.float32)

        def search_block(block: _QueryBlock) -> None:
            neighbor_search.find_neighbors(
                trie=self.trie,
                roots=roots,
                lower_bounds=self._lower_bounds,
                queries=block.queries,
                query_order=block.query_order,
                limits=limits,
                workspace=block.workspace,
                positions=positions[block.rows],
                distances=distances[block.rows],
            )

        self._run_in_blocks(
            search_block,
            get_queries=lambda rows: queries[:, rows],
            n_rows=n_rows,
            max_block_rows=_MAX_BLOCK_ROWS,
            limits=limits,
            threads=threads,
        )
        return positions, distances

    def add_cases(self, new_cases: Cases, get_all_cases: Callable[[], Cases]) -> None:
        codes = self.encode(new_cases.table)
        if not np.take_along_axis(self.code_frequencies, codes, axis=1).all():
            # The lower bounds cover only the codes of positive frequency.
            min_frequencies = np.zeros_like(self.code_frequencies)
            np.put_along_axis(min_frequencies, codes, 1e-9, axis=1)
            self.code_frequencies = np.maximum(self.code_frequencies, min_frequencies)
            self._update_lower_bounds()
        self._insert_cases(new_cases, codes)

    def _update_lower_bounds(self) -> None:
        self._lower_bounds = compute_lower_bounds(self.terms, self.code_frequencies).reshape(-1)

    def _insert_cases(self, cases: Cases, codes: Array) -> None:
        """Append `cases`, whose `codes` are uint8 (columns, cases), under a new root."""
        start = self.n_cases
        end = start + len(cases)
        trie = self.trie._replace(
            codes=ensure_capacity(self.trie.codes, end),
            case_indices=ensure_capacity(self.trie.case_indices, end),
        )
        trie.codes[start:end, : len(codes)] = codes.T + np.uint8(N_CODES)
        trie.case_indices[start:end] = np.arange(start, end)
        self.weighted_labels = ensure_capacity(self.weighted_labels, end)
        self.weighted_labels["weight"][start:end] = cases.weights
        self.weighted_labels["label"][start:end] = cases.labels
        self.n_cases = end

        # Merge with the preceding roots of a similar size, so that the root count stays logarithmic.
        root = self.n_nodes
        while len(self.roots) > 1:
            previous_start = int(trie.nodes[self.roots[-1], START])
            if start - previous_start >= _MIN_ROOT_SIZE_RATIO * (end - start):
                break
            root = self.roots.pop()
            start = previous_start

        # build_subtrie reorders the positions, and weighted_labels must follow.
        labels_by_case = np.empty(end - start, WEIGHTED_LABEL)
        labels_by_case[trie.case_indices[start:end] - start] = self.weighted_labels[start:end]
        expected_terms = compute_expected_terms(self.terms, self.code_frequencies)
        self.trie, self.n_nodes = build_subtrie(trie, start, end, root, expected_terms)
        self.weighted_labels[start:end] = labels_by_case[trie.case_indices[start:end] - start]
        self.roots.append(root)

    def _run_in_blocks(
        self,
        process_block: Callable[[_QueryBlock], None],
        *,
        get_queries: Callable[[slice], Array],
        n_rows: int,
        max_block_rows: int,
        limits: SearchLimits,
        threads: Threads,
    ) -> None:
        """Divide `n_rows` queries into equal blocks, and call `process_block` on them in parallel.

        `get_queries` returns the codes of a slice of the rows, as uint8 (columns, rows).
        """
        distances_per_row = min(limits.budget, self.n_cases)
        max_block_rows = min(max_block_rows, max(_MAX_BLOCK_DISTANCES // distances_per_row, 1))
        blocks_per_thread = max(ceil_divide(n_rows, max_block_rows * threads.count), 1)
        block_rows = max(ceil_divide(n_rows, blocks_per_thread * threads.count), 1)

        def run_block(_thread_index: int, start: int) -> None:
            rows = slice(start, start + block_rows)
            workspace = self._make_workspace(limits)
            queries = np.ascontiguousarray(get_queries(rows))
            # In order of position, each query finds in cache the cases that the previous one read.
            positions = np.empty(queries.shape[1], np.int64)
            neighbor_search.estimate_positions(
                self.trie, self.roots[0], self._lower_bounds, queries, positions
            )
            process_block(_QueryBlock(rows, queries, np.argsort(positions), workspace))

        threads.run(run_block, range(0, n_rows, block_rows), n_rows * distances_per_row)
