"""Class probabilities from counts, smoothed toward the parent's to keep small leaves calibrated."""

import numpy as np

from clearwood.utils.arrays import Array
from clearwood.utils.jit import kernel

# The prior may remove at most this fraction of the majority class's margin, so it never changes that class.
_MAX_MARGIN_REDUCTION = 0.75


def compute_smoothed_probabilities(counts: Array, left: Array, n_roots: int, smoothing: float) -> Array:
    """Return each node's m-estimate: its `counts` plus `smoothing` rows at its parent's probabilities."""
    probabilities = np.empty_like(counts)
    probabilities[:n_roots] = counts[:n_roots] / counts[:n_roots].sum(axis=1, keepdims=True)
    _write_child_probabilities(counts, left, smoothing, probabilities)
    return probabilities


@kernel
def _write_child_probabilities(counts: Array, left: Array, smoothing: float, probabilities: Array) -> None:
    """Fill `probabilities` below the roots from `counts`. Both are float64 (nodes, classes).

    `left` is int64 (nodes,).
    """
    for parent in range(len(left)):
        if left[parent] < 0:
            continue
        prior = probabilities[parent]
        for child in range(left[parent], left[parent] + 2):
            child_counts = counts[child]
            size = 0.0
            majority = 0
            for label in range(len(child_counts)):
                size += child_counts[label]
                if child_counts[label] > child_counts[majority] or (
                    child_counts[label] == child_counts[majority] and prior[label] > prior[majority]
                ):
                    majority = label
            prior_weight = smoothing
            for label in range(len(child_counts)):
                if prior[label] > prior[majority]:
                    max_reduction = _MAX_MARGIN_REDUCTION * (child_counts[majority] - child_counts[label])
                    prior_weight = min(prior_weight, max_reduction / (prior[label] - prior[majority]))
            for label in range(len(child_counts)):
                smoothed_count = child_counts[label] + prior_weight * prior[label]
                probabilities[child, label] = smoothed_count / (size + prior_weight)
