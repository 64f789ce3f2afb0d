"""The score of a split under criterion="auto": its gain minus an MDL penalty that weights cannot offset.

The evidence for a split is its entropy gain without class weights or costs. Weights
multiply the gain of noise as much as that of signal, so the penalty is multiplied by the same factor.
"""

import math

from clearwood.tree.impurity import Node, SplitCriterion, compute_proxy_impurity, compute_split_gain
from clearwood.utils.arrays import Array
from clearwood.utils.jit import inlined, subroutine

# Above this, most categories are rare in most nodes, and a subset can memorize the labels of their rows.
MAX_LOW_CARDINALITY = 32
# Each class beyond two adds a degree of freedom, and about this much to the best gain of noise.
_NOISE_BITS_PER_CLASS = 2.0


@inlined
def remove_weights(node: Node, criterion: SplitCriterion) -> tuple[Node, SplitCriterion]:
    """Return the `node` and `criterion` under which `compute_split_gain` computes the evidence."""
    weights = criterion.unweighted_rows_per_count
    if len(weights) == 0:
        return node, criterion
    unweighted = SplitCriterion(
        class_weights=weights,
        unweighted_rows_per_count=weights[:0],
        design_effect=criterion.design_effect,
        weight_skew_factor=criterion.weight_skew_factor,
        has_many_values=criterion.has_many_values,
        monotonic_signs=criterion.monotonic_signs,
        count_per_row=criterion.count_per_row,
        min_leaf_count=criterion.min_leaf_count,
        uses_entropy=criterion.uses_entropy,
        has_mdl_penalty=criterion.has_mdl_penalty,
        uses_greedy_subsets=criterion.uses_greedy_subsets,
        requires_significance=criterion.requires_significance,
    )
    weight, proxy_impurity = compute_proxy_impurity(node.counts, node.classes, unweighted)
    return Node(node.counts, node.classes, node.size, weight, proxy_impurity), unweighted


@subroutine
def compute_evidence(left_counts: Array, node: Node, criterion: SplitCriterion) -> float:
    """Return the unweighted gain, in bits, of the split whose left child has `left_counts`."""
    unweighted_node, unweighted_criterion = remove_weights(node, criterion)
    return compute_split_gain(left_counts, unweighted_node, unweighted_criterion)


@inlined
def subtract_penalty(
    gain: float, evidence: float, bits: float, node: Node, criterion: SplitCriterion
) -> float:
    """Return `gain` minus `bits`, which are scaled by the factor by which weights inflate `evidence`."""
    if len(criterion.unweighted_rows_per_count) == 0:
        return gain - bits
    inflation = 1.0  # A minimum, because scans skip thresholds whose gain minus `bits` cannot win.
    if evidence > 0:
        inflation = max(inflation, gain / evidence)
    else:
        # The ratio is 0 / 0. Its upper bound keeps a split without gain from beating those with some.
        for label in node.classes:
            if node.counts[label] > 0:
                inflation = max(
                    inflation, criterion.class_weights[label] / criterion.unweighted_rows_per_count[label]
                )
    return gain - bits * inflation


@inlined
def is_significant(
    left_counts: Array, bits: float, category_count: int, node: Node, criterion: SplitCriterion
) -> bool:
    """Return whether a subset's evidence exceeds its `bits` by a margin that noise rarely reaches.

    Noise reaches it in about one node of `category_count`, the number of categories in the column.
    """
    margin = math.log2(category_count) + _NOISE_BITS_PER_CLASS * (len(node.classes) - 2)
    return compute_evidence(left_counts, node, criterion) > bits + margin * criterion.weight_skew_factor
