"""Explaining a trie's prediction by the cases that determined it."""

from collections.abc import Callable
from functools import lru_cache, singledispatch
from typing import Any

import numpy as np

from clearwood.data.arrays import compute_null_mask
from clearwood.data.table import EncodedTable
from clearwood.data.values import is_missing
from clearwood.explain.decisions import describe_decision
from clearwood.explain.explanations import Case, CaseExplanation, CaseSequence, Explanation
from clearwood.learners.trie.binning import N_CODES
from clearwood.learners.trie.index import TrieIndex
from clearwood.learners.trie.model import TrieModel
from clearwood.learners.trie.neighbor_index import NeighborIndex, make_search_limits
from clearwood.learners.trie.params import CRITERIA
from clearwood.learners.trie.published_index import TrieClassIndex
from clearwood.utils.arrays import Array
from clearwood.utils.threads import Threads

type Fields = dict[str, Any]  # keyword arguments of a dataclass
# From the index of a query to the fields of its `CaseExplanation` that depend on the variant.
type EvidenceGetter = Callable[[int], Fields]

# Rows are searched in blocks, which share the cost of the NumPy calls.
_MAX_BLOCK_ROWS = 32
_MAX_BLOCK_NEIGHBORS = 2**14


def make_explainer(
    model: TrieModel, table: EncodedTable, get_values: Callable[[int], dict[str, Any]], threads: Threads
) -> Callable[[int], Explanation]:
    """Return a function from the index of a row of `table` to its explanation."""
    names_by_importance = model.names_by_importance
    snapshot = model.take_snapshot()
    max_neighbors = min(make_search_limits(model.params).budget, model.index.max_neighbors)
    block_rows = max(min(_MAX_BLOCK_NEIGHBORS // max_neighbors, _MAX_BLOCK_ROWS), 1)
    positive_class_index = model.positive_class_index

    @lru_cache(maxsize=1)
    def search_block(start: int) -> tuple[Array, Array, EvidenceGetter]:
        queries = table.take(slice(start, start + block_rows))
        with Threads(1) as threads:
            decisions, probabilities = snapshot.compute_outputs(
                queries, ["decision", "probabilities"], threads
            )
            return decisions, probabilities, _search_evidence(snapshot.index, snapshot, queries, threads)

    def explain_row(row: int) -> CaseExplanation:
        offset = row % block_rows
        decisions, probabilities, get_evidence = search_block(row - offset)
        decision = describe_decision(
            snapshot.schema,
            snapshot.parameters,
            positive_class_index,
            probabilities[offset],
            int(decisions[offset]),
        )
        values = get_values(row)
        sorted_values = {name: values[name] for name in names_by_importance}
        return CaseExplanation(*decision, values=sorted_values, **get_evidence(offset))

    return explain_row


@singledispatch
def _search_evidence(
    index: TrieIndex, model: TrieModel, queries: EncodedTable, threads: Threads
) -> EvidenceGetter:
    """Search for the neighbors of all `queries`."""
    raise NotImplementedError(type(index))


@_search_evidence.register
def _search_votes(
    index: NeighborIndex, model: TrieModel, queries: EncodedTable, threads: Threads
) -> EvidenceGetter:
    query_codes = index.encode(queries)
    all_positions, all_distances = index.find_neighbors(
        query_codes, make_search_limits(model.params), threads
    )

    def get_evidence(row: int) -> Fields:
        is_neighbor = all_positions[row] >= 0
        positions = all_positions[row][is_neighbor]
        distances = all_distances[row][is_neighbor]
        neighbors = index.weighted_labels[positions]
        votes = neighbors["weight"] * np.exp(distances.min() - distances, dtype=np.float64)
        total_votes = votes.sum() + index.calibration.prior_votes
        class_fractions = np.bincount(neighbors["label"], votes) / total_votes

        def make_cases(ranks: slice) -> list[Case]:
            order = np.argsort(-votes, kind="stable")[ranks]
            names = _get_column_names(model)
            case_indices = index.trie.case_indices[positions[order]]
            case_codes = index.trie.codes[positions[order], : len(names)] - N_CODES
            terms = index.terms[np.arange(len(names)), query_codes[:, row], case_codes]
            case_fields = {
                "weight": model.cases.weights[case_indices].astype(float).tolist(),
                "distance": distances[order].tolist(),
                "share": (votes[order] / total_votes).tolist(),
                "terms": [dict(zip(names, case_terms, strict=True)) for case_terms in terms.tolist()],
            }
            return _make_cases(model, queries.take(slice(row, row + 1)), case_indices, case_fields, terms)

        return {
            "cases": CaseSequence(len(positions), make_cases),
            "votes": {
                model.schema.target.categories[label]: float(class_fractions[label])
                for label in np.argsort(-class_fractions, kind="stable")
                if class_fractions[label]
            },
            "base_rate_share": float(index.calibration.prior_votes / total_votes),
        }

    return get_evidence


@_search_evidence.register
def _search_merits(
    index: TrieClassIndex, model: TrieModel, queries: EncodedTable, threads: Threads
) -> EvidenceGetter:
    pairs = index.find_candidate_pairs(queries, threads)
    criterion_weights = index.compute_weights(model.params.criteria)
    cumulative_weights = index.trie.cumulative_weights

    def get_evidence(row: int) -> Fields:
        n_candidates = len(set(pairs.entries[row].tolist()))  # With one class, there is one candidate.

        def make_cases(ranks: slice) -> list[Case]:
            candidates = np.arange(n_candidates)[ranks]
            entries = pairs.entries[row, candidates]
            case_scores = pairs.scores[row, candidates]
            case_fields = {
                "weight": (cumulative_weights[entries + 1] - cumulative_weights[entries]).tolist(),
                "distance": pairs.distances[row, candidates].tolist(),
                "criteria": [dict(zip(CRITERIA, scores, strict=True)) for scores in case_scores.tolist()],
                "merit": [float((scores * criterion_weights).sum()) for scores in case_scores],
            }
            query = queries.take(slice(row, row + 1))
            return _make_cases(model, query, index.trie.case_indices[entries], case_fields, terms=None)

        return {
            "cases": CaseSequence(n_candidates, make_cases),
            "criterion_weights": dict(zip(CRITERIA, criterion_weights.tolist(), strict=True)),
        }

    return get_evidence


def _get_column_names(model: TrieModel) -> list[str]:
    return [model.schema.names[column_index] for column_index in model.index.column_indices]


def _make_cases(
    model: TrieModel,
    query: EncodedTable,
    case_indices: Array,
    case_fields: dict[str, list[Any]],
    terms: Array | None,
) -> list[Case]:
    """Return a `Case` for each of `case_indices`, with its `case_fields` and its comparison with `query`.

    The columns that differ are sorted by decreasing `terms`, (cases, columns), unless that is None.
    """
    cases = model.cases
    names = _get_column_names(model)
    column_matches = [
        _is_equal(cases.table.columns[column_index][case_indices], query.get_column(column_index)[0])
        for column_index in model.index.column_indices
    ]
    is_match = np.array(column_matches, np.bool_).reshape(len(names), len(case_indices)).T
    match_counts = is_match.sum(axis=1).tolist()
    sort_keys = np.where(is_match, -np.inf, 0 if terms is None else -terms)
    sorted_names = np.array(names, object)[np.argsort(sort_keys, axis=1, kind="stable")].tolist()

    rows = cases.first_rows[case_indices].tolist()
    labels = cases.labels[case_indices].tolist()
    columns = model.decode_cases(case_indices)
    return [
        Case(
            row=rows[case],
            label=model.schema.target.categories[labels[case]],
            values={name: values[case] for name, values in columns.items()},
            matched=sorted_names[case][: match_counts[case]],
            differed=sorted_names[case][match_counts[case] :],
            **{name: values[case] for name, values in case_fields.items()},
        )
        for case in range(len(rows))
    ]


def _is_equal(case_values: Array, query_value: Any) -> Array:
    """Compare each of `case_values` with the NumPy scalar `query_value`. Two missing values are equal."""
    if is_missing(query_value):
        return compute_null_mask(case_values)
    return np.ma.filled(case_values == query_value, False)
