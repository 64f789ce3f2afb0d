"""Fitting a `TrieClassIndex`: rank the attributes, then weight the criteria on held-out cases."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clearwood.learners.trie.cases import Cases
from clearwood.learners.trie.grids import rank_attributes
from clearwood.learners.trie.params import TrieParams
from clearwood.learners.trie.published_index import MeritCalibration, TrieClassIndex
from clearwood.learners.trie.published_search import TIE_TOLERANCE, build_cell_trie
from clearwood.utils.threads import Threads


class _Interpretation(NamedTuple):
    """Two points that the available text of the thesis leaves ambiguous."""

    drop_irrelevant: bool  # whether attributes of relevance 0 are dropped
    look_ahead: float


# The one with the highest held-out accuracy is used. A tie goes to the first.
_INTERPRETATIONS = (
    _Interpretation(drop_irrelevant=True, look_ahead=0.0),
    _Interpretation(drop_irrelevant=False, look_ahead=0.0),
    _Interpretation(drop_irrelevant=True, look_ahead=3.0),
    _Interpretation(drop_irrelevant=False, look_ahead=3.0),
)
_HOLDOUT_STRIDE = 5
_MAX_HELD_OUT_CASES = 20_000


def fit_published_index(cases: Cases, params: TrieParams, threads: Threads) -> TrieClassIndex:
    is_held_out = np.arange(len(cases)) % _HOLDOUT_STRIDE == _HOLDOUT_STRIDE - 1
    if not is_held_out.any():
        return build_published_index(cases, params, drop_irrelevant=False)
    held_out_cases = cases.take(np.flatnonzero(is_held_out)[:_MAX_HELD_OUT_CASES])
    training_cases = cases.take(np.flatnonzero(~is_held_out))
    base_indexes = {
        drop: build_published_index(training_cases, params, drop_irrelevant=drop) for drop in (True, False)
    }

    fitted_indexes = []
    accuracies = []
    for interpretation in _INTERPRETATIONS:
        index = replace(base_indexes[interpretation.drop_irrelevant], look_ahead=interpretation.look_ahead)
        index, accuracy = _fit_criteria(index, held_out_cases, params.criteria, threads)
        fitted_indexes.append(index)
        accuracies.append(accuracy)
    best = int(np.argmax(accuracies))
    best_index = fitted_indexes[best]
    return replace(
        build_published_index(cases, params, drop_irrelevant=_INTERPRETATIONS[best].drop_irrelevant),
        ambits=best_index.ambits,
        precisions=best_index.precisions,
        calibration=best_index.calibration,
        look_ahead=best_index.look_ahead,
    )


def build_published_index(cases: Cases, params: TrieParams, *, drop_irrelevant: bool) -> TrieClassIndex:
    """Return an index of `cases` whose criteria have equal weights.

    With `drop_irrelevant`, the attributes of relevance 0 are dropped, unless that is all of them.
    """
    grids, relevances = rank_attributes(cases, params)
    if drop_irrelevant and relevances.any():
        n_relevant = np.count_nonzero(relevances)
        grids = grids[:n_relevant]
        relevances = relevances[:n_relevant]
    return TrieClassIndex(
        grids=grids,
        relevances=relevances,
        purity=params.effective_purity,
        trie=build_cell_trie(grids, cases),
        prior=cases.count_classes() / cases.weights.sum(),
    )


def _fit_criteria(
    index: TrieClassIndex, held_out_cases: Cases, criteria: Sequence[str] | None, threads: Threads
) -> tuple[TrieClassIndex, float]:
    """Return `index` with ambits, precisions and calibration from `held_out_cases`, and its accuracy."""
    pairs = index.find_candidate_pairs(held_out_cases.table, threads)
    weights = held_out_cases.weights
    normalized_weights = weights / weights.sum()
    is_correct = pairs.labels == held_out_cases.labels[:, None]

    score_margins = pairs.score_margins
    has_preference = np.abs(score_margins) > TIE_TOLERANCE
    prefers_correct = has_preference & np.where(score_margins > 0, is_correct[:, :1], is_correct[:, 1:])
    ambits = 100 * np.einsum("n,nk->k", normalized_weights, has_preference)
    # 1e4 makes a percentage of a ratio whose denominator is itself a percentage.
    precisions = 1e4 * np.einsum("n,nk->k", normalized_weights, prefers_correct) / np.maximum(ambits, 1e-300)
    index = replace(index, ambits=ambits, precisions=precisions)

    # A margin is positive if the correct candidate wins, and 0 if neither is correct.
    signs = is_correct[:, 0].astype(np.float64) - is_correct[:, 1]
    margins = index.compute_merit_margins(pairs, criteria) * signs
    slopes = np.geomspace(0.5, 30, 40)
    # The logistic loss, with a log-normal prior that is centered on a slope of 4.
    losses = [
        (weights * np.logaddexp(0, -slope * margins)).sum() + np.log(slope / 4) ** 2 for slope in slopes
    ]
    missed_weight = weights[~is_correct.any(axis=1)].sum()
    calibration = MeritCalibration(
        slope=float(slopes[np.argmin(losses)]), miss_rate=float((missed_weight + 0.5) / (weights.sum() + 1))
    )
    return replace(index, calibration=calibration), float(normalized_weights[margins > 0].sum())
