"""The one loop over rows, which routes, predicts and learns. state.py gives each array's shape and dtype."""

from typing import Any

import numpy as np

from clearwood.learners.stream import leaf_predictors
from clearwood.learners.stream.budget import update_can_grow
from clearwood.learners.stream.drift import update_drift_detector, update_replacement_test
from clearwood.learners.stream.events import apply_event, assign_branches
from clearwood.learners.stream.histograms import add_row, find_bins, split_large_bins
from clearwood.learners.stream.splits import find_split
from clearwood.learners.stream.state import (
    ALL_ROWS,
    BAYES_FACTOR,
    DISCARD_ALTERNATE,
    EFDT,
    N_POWERS,
    NO_EVENT,
    PROBABILITY,
    REPLACE_SPLIT,
    REPLACE_SUBTREE,
    SPLIT_NODE,
    START_ALTERNATE,
    SUBSET_MASK_BITS,
    WIDEN_HISTOGRAMS,
    OnlineTreeState,
    RowBlock,
    RowWorkspace,
)
from clearwood.tree.predictor import contains_code
from clearwood.utils.arrays import Array, Record, to_unsigned
from clearwood.utils.jit import inlined, kernel, prefetch, subroutine

# Numba would give a literal 2 a separate type, and compile the callees once more.
_TWO_CLASSES: Any = np.int64(2)
# Under BAYES_FACTOR, two more lower bounds on the weight between a leaf's split attempts.
_ATTEMPT_INTERVAL_FRACTION = 1 / 4
_ATTEMPT_INTERVAL_PER_CLASS = 2.0
_GRACE_PERIODS_PER_REEVALUATION = 10


@kernel
def process_rows(
    state: OnlineTreeState, workspace: RowWorkspace, rows: RowBlock, start: int, stop: int
) -> int:
    """Predict each of `rows` from `start` to `stop`, and then learn it if it has a label.

    Return the index of the next row, which is below `stop` if an event needs Python or maintenance is due.
    An event is applied at the end of its row, or else at the start of the next call. Any second event in
    that row is dropped, and recurs later. Unlabeled rows do not change `state`.
    """
    control = state.control[0]
    nodes = state.nodes
    values = workspace.values
    class_scores = workspace.class_scores
    n_classes = len(state.class_weights)
    for row in range(start, stop + 1):
        if control["event"] != NO_EVENT and not apply_event(state, workspace):
            return row
        if row == stop or control["n_rows"] >= control["next_maintenance_row"]:
            return row
        label = rows.labels[to_unsigned(row)]
        exceeds_layout = False
        for column in range(len(values)):
            value = rows.values[to_unsigned(column * rows.column_stride + row * rows.row_stride)]
            layout = state.column_layout[column]
            values[column] = value
            exceeds_layout |= value > layout["max_value"]
            is_missing = (value != value) | ((value == 0) & (layout["is_categorical"] != 0))
            if is_missing > state.has_missing[column] and label >= 0:  # Rarely true, so well predicted.
                state.has_missing[column] = True
        if exceeds_layout and label >= 0:
            control["event"] = WIDEN_HISTOGRAMS
            return row
        weight = rows.weights[to_unsigned(row)] if len(rows.weights) else 1.0
        # The row visits the main tree, and then the alternate tree nearest the root on its path.
        root = 0
        original_node = -1  # whose alternate tree is at `root`
        main_is_wrong = False
        while True:
            leaf_index = _find_leaf(nodes, state.subset_codes, values, root)
            idle_predictor = _find_idle_predictor(state, leaf_index) if root == 0 else -1
            if n_classes == 2:  # A separate inlined copy, so that its loops over the classes unroll.
                top_class = _predict_and_learn(state, workspace, leaf_index, label, weight, _TWO_CLASSES)
            else:
                top_class = _predict_and_learn(state, workspace, leaf_index, label, weight, n_classes)
            if root == 0:
                prediction = top_class
                if idle_predictor >= 0:  # Only the output changes. The drift tests still see `top_class`.
                    leaf_predictors.compute_probabilities(idle_predictor, class_scores, n_classes)
                    prediction = leaf_predictors.find_top_class(class_scores, n_classes)
                prediction = _apply_costs(state, class_scores[PROBABILITY], prediction)
                rows.predictions[to_unsigned(row)] = prediction
                if len(rows.probabilities):
                    for class_index in range(n_classes):
                        rows.probabilities[to_unsigned(row), class_index] = class_scores[
                            PROBABILITY, class_index
                        ]
                if label < 0:
                    break
                control["n_correct"] += prediction == label
                main_is_wrong = top_class != label
            elif update_replacement_test(nodes[root], main_is_wrong, top_class != label):
                _set_event(control, REPLACE_SUBTREE, original_node)
            elif nodes[root]["remaining_rows"] <= 0:
                _set_event(control, DISCARD_ALTERNATE, original_node)
            if _is_split_attempt_due(nodes[to_unsigned(leaf_index)], state.bin_counts):
                _try_split(state, workspace, leaf_index)
            if control["split_rule"] == EFDT:
                _reevaluate_ancestors(state, workspace, leaf_index, label, weight)
            if root > 0 or not control["detects_drift"]:
                break
            original_node = _detect_drift(control, nodes, leaf_index, main_is_wrong)
            if original_node < 0:
                break
            root = nodes[original_node]["alternate"]
        if label >= 0:
            state.class_totals[to_unsigned(label)] += weight
            state.class_totals[n_classes] += weight
            control["n_rows"] += 1
    return stop


@inlined
def _find_leaf(nodes: Array, subset_codes: Array, values: Array, node_index: int) -> int:
    """Return the index of the leaf that the row `values` reaches from `node_index`."""
    while nodes[to_unsigned(node_index)]["left"] >= 0:
        node = nodes[to_unsigned(node_index)]
        value = values[to_unsigned(node["column"])]
        if not node["is_categorical"]:
            goes_left = (value <= node["threshold"]) | ((value != value) & node["missing_left"])
        elif value >= SUBSET_MASK_BITS:
            # Adding 0 widens int32 to int64, so that the callee is compiled for one signature.
            start = node["subset_start"] + 0
            end = node["subset_end"] + 0
            goes_left = end > start and contains_code(subset_codes, start, end, value) > 0
        else:
            bit_index = to_unsigned(value if value > 0 else 0)  # NaN is missing, as code 0 is.
            goes_left = not value < 0 and (node["subset_mask"] >> bit_index) & to_unsigned(1) > 0
        node_index = node["left"]
        if not goes_left:
            node_index += 1
            # This call keeps the branch, so that the processor can speculate past the comparison.
            prefetch(nodes, node_index)
    return node_index


@inlined
def _find_idle_predictor(state: OnlineTreeState, leaf_index: int) -> int:
    """If the leaf uses the recent prior but is idle, return its predictor with the other prior, else -1."""
    leaf = state.nodes[to_unsigned(leaf_index)]
    leaf_weight = state.node_counts[to_unsigned(leaf_index), ALL_ROWS, -1]
    is_idle = leaf_predictors.is_idle(leaf, leaf_weight, state.class_totals[-1], state.control[0]["n_rows"])
    return int(leaf["leaf_predictor"] - N_POWERS) if is_idle and leaf["leaf_predictor"] >= N_POWERS else -1


@inlined
def _predict_and_learn(
    state: OnlineTreeState,
    workspace: RowWorkspace,
    leaf_index: int,
    label: int,
    weight: float,
    n_classes: int,
) -> int:
    """Write the leaf's probabilities to `workspace`, learn any `label`, and return the top class."""
    control = state.control[0]
    leaf = state.nodes[to_unsigned(leaf_index)]
    leaf_counts = state.node_counts[to_unsigned(leaf_index)]
    class_scores = workspace.class_scores
    histogram_index = leaf["histogram_index"]
    sampling_weight = leaf_predictors.compute_sampling_weight(
        leaf_counts[ALL_ROWS, n_classes], control["n_rows"]
    )
    is_adaptive = control["first_predictor"] < control["last_predictor"]
    scores_predictors = label >= 0 and is_adaptive and sampling_weight > 0
    needs_likelihoods = scores_predictors or leaf["leaf_predictor"] % N_POWERS > 0

    leaf_predictors.compute_priors(leaf_counts, state.class_totals, class_scores, n_classes)
    if histogram_index >= 0 and (needs_likelihoods or label >= 0):
        counts = state.bin_counts[to_unsigned(histogram_index)]
        find_bins(state.bin_keys[to_unsigned(histogram_index)], counts, state.column_layout, workspace)
        if needs_likelihoods and counts[0, n_classes] > 0:
            leaf_predictors.multiply_likelihoods(counts, workspace.bin_indices, class_scores, n_classes)
    leaf_predictors.compute_probabilities(leaf["leaf_predictor"], class_scores, n_classes)
    top_class = leaf_predictors.find_top_class(class_scores, n_classes)

    if scores_predictors:
        leaf_predictors.select_predictor(
            leaf, control["last_predictor"], class_scores, label, weight, sampling_weight, n_classes
        )
    if label >= 0:
        leaf["last_row"] = control["n_rows"] + 1
        leaf_predictors.count_label(leaf_counts, label, weight, control["detects_drift"], n_classes)
        if histogram_index >= 0:
            keys = state.bin_keys[to_unsigned(histogram_index)]
            counts = state.bin_counts[to_unsigned(histogram_index)]
            add_row(keys, counts, state.column_layout, workspace, label, weight)
    return top_class


@inlined
def _apply_costs(state: OnlineTreeState, probabilities: Array, top_class: int) -> int:
    """Return the class to predict under the decision threshold or cost matrix, like `Costs`."""
    threshold = state.control[0]["decision_threshold"]
    if threshold >= 0:
        positive_class = int(state.control[0]["positive_class"])
        return positive_class if probabilities[positive_class] >= threshold else 1 - positive_class
    best_class = top_class
    min_cost = np.inf
    for predicted_class in range(len(state.cost_matrix)):
        expected_cost = 0.0
        for true_class in range(len(probabilities)):
            expected_cost += probabilities[true_class] * state.cost_matrix[true_class, predicted_class]
        if expected_cost < min_cost:
            best_class = predicted_class
            min_cost = expected_cost
    return best_class


@inlined
def _set_event(control: Record, event: int, node_index: int) -> None:
    """Record `event` at `node_index`, unless another event is pending."""
    if control["event"] == NO_EVENT:
        control["event"] = event
        control["event_node"] = node_index


@inlined
def _is_split_attempt_due(node: Record, bin_counts: Array) -> bool:
    histogram_index = node["histogram_index"]
    return bool(
        histogram_index >= 0 and bin_counts[to_unsigned(histogram_index), 0, -1] >= node["next_split_attempt"]
    )


@subroutine
def _try_split(state: OnlineTreeState, workspace: RowWorkspace, node_index: int) -> None:
    """Schedule the next attempt at `node_index`. Then set a split event, or else refine its bins."""
    control = state.control[0]
    if control["event"] != NO_EVENT:
        return
    node = state.nodes[node_index]
    keys = state.bin_keys[node["histogram_index"]]
    counts = state.bin_counts[node["histogram_index"]]
    total_weight = counts[0, -1]
    interval = control["grace_period"] * (_GRACE_PERIODS_PER_REEVALUATION if node["left"] >= 0 else 1)
    if control["split_rule"] == BAYES_FACTOR:
        n_classes = len(state.class_weights)
        interval = max(
            interval, _ATTEMPT_INTERVAL_FRACTION * total_weight, _ATTEMPT_INTERVAL_PER_CLASS * n_classes
        )
    node["next_split_attempt"] = total_weight + interval
    can_split = control["can_grow"] != 0 and node["depth"] < control["max_depth"]
    if can_split and find_split(state, workspace, node_index):
        control["event_branches"] = assign_branches(state, node_index, workspace.branches)
        if update_can_grow(state, 2 * control["event_branches"] - 2):
            _set_event(control, REPLACE_SPLIT if node["left"] >= 0 else SPLIT_NODE, node_index)
    else:
        split_large_bins(keys, counts, state.column_layout, workspace.values)


@subroutine
def _reevaluate_ancestors(
    state: OnlineTreeState, workspace: RowWorkspace, node_index: int, label: int, weight: float
) -> None:
    """Count the row at each ancestor of `node_index`, where EFDT may find that another column is better."""
    while state.nodes[node_index]["parent"] >= 0:
        node_index = state.nodes[node_index]["parent"] + 0  # Adding 0 widens int32 to int64.
        histogram_index = state.nodes[node_index]["histogram_index"]
        if histogram_index >= 0:
            keys = state.bin_keys[histogram_index]
            counts = state.bin_counts[histogram_index]
            find_bins(keys, counts, state.column_layout, workspace)
            add_row(keys, counts, state.column_layout, workspace, label, weight)
        if _is_split_attempt_due(state.nodes[node_index], state.bin_counts):
            _try_split(state, workspace, node_index)


@inlined
def _detect_drift(control: Record, nodes: Array, node_index: int, is_wrong: bool) -> int:
    """Update the drift detector of each node from `node_index` up to the root.

    Return the node nearest the root that has an alternate tree, or -1 if there is none.
    """
    top_node = -1
    while node_index >= 0:
        node = nodes[to_unsigned(node_index)]
        has_drifted = update_drift_detector(node, is_wrong)
        if node["alternate"] >= 0:
            top_node = node_index
        elif has_drifted:
            _set_event(control, START_ALTERNATE, node_index)
        node_index = node["parent"]
    return top_node
