"""Each step of the search, against an exhaustive version of it."""

from itertools import product

import numpy as np
import pytest

from clearwood.io.dataset import open_dataset
from clearwood.io.scanning import load_training_data
from clearwood.learners.batch.objective import Objective
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.batch.plan import make_training_plan
from clearwood.learners.batch.search.coded_rows import encode_rows
from clearwood.learners.batch.search.decoding import decode_tree
from clearwood.learners.batch.search.growth import SearchSpace, grow_alternatives, grow_greedily
from clearwood.learners.batch.search.knapsack import select_splits
from clearwood.learners.batch.search.refinement import refine_tree
from clearwood.learners.batch.search.split_finder import SplitFinder
from clearwood.learners.batch.search.threshold_fitting import fit_thresholds, recount_nodes
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads


def make_space(X, y, max_depth, max_leaves, **settings):
    params = TreeParams(max_leaf_nodes=max_leaves, objective="error", **settings)
    data = load_training_data(open_dataset(X, y), Threads(1), Progress())
    plan = make_training_plan(params, data.table.schema, data.count_classes()[0], 1.0)
    finder = SplitFinder(encode_rows(data, Threads(1)), plan.criterion, Threads(1))
    objective = Objective.from_errors(plan, alpha=0.5)
    return data, SearchSpace(finder=finder, objective=objective, max_depth=max_depth, max_leaves=max_leaves)


def make_mixed_table(seed, n_rows=300):
    generator = np.random.default_rng(seed)
    X = {
        "a": generator.integers(0, 9, n_rows).astype(float),
        "b": generator.integers(0, 6, n_rows),
        "c": generator.choice(list("pqrs"), n_rows),
    }
    signal = (X["a"] > 3) ^ (X["b"] > 1) ^ ((X["c"] == "q") & (X["a"] > 6))
    X["a"][generator.random(n_rows) < 0.1] = np.nan
    return X, np.where(generator.random(n_rows) < 0.2, generator.integers(0, 3, n_rows), signal)


def list_tree_costs(node, parents, leaf_costs, split_costs):
    """Return the (leaves, cost) of every tree below `node` in a graph."""
    results = [(1, leaf_costs[node])]
    for split in np.flatnonzero(parents == node):
        subtrees = [list_tree_costs(2 * split + side, parents, leaf_costs, split_costs) for side in (1, 2)]
        for (left_leaves, left_cost), (right_leaves, right_cost) in product(*subtrees):
            results.append((left_leaves + right_leaves, split_costs[split] + left_cost + right_cost))
    return results


@pytest.mark.parametrize("seed", range(20))
def test_knapsack_finds_cheapest_tree_of_graph(seed):
    generator = np.random.default_rng(seed)
    parents = np.sort([generator.integers(0, 2 * split + 1) for split in range(12)])
    leaf_costs = generator.random(25) * np.linspace(10, 1, 25) ** 2
    split_costs = generator.random(12)
    all_trees = list_tree_costs(0, parents, leaf_costs, split_costs)
    for max_leaves in (1, 2, 3, 5, 20):
        is_selected = select_splits(parents, leaf_costs, split_costs, max_leaves)
        nodes = np.flatnonzero(np.append(True, np.repeat(is_selected, 2)))
        leaves = np.setdiff1d(nodes, parents[is_selected])
        assert len(leaves) == is_selected.sum() + 1 <= max_leaves
        expected = min(cost for n_leaves, cost in all_trees if n_leaves <= max_leaves)
        assert leaf_costs[leaves].sum() + split_costs[is_selected].sum() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_counts_of_every_alternative_equal_recount(seed):
    data, space = make_space(*make_mixed_table(seed), max_depth=3, max_leaves=6)
    tree = space.prune(grow_alternatives(space, (6, 2, 1), min_cost=0))
    leaf_counts = data.count_classes(tree.find_leaves(space.finder.rows), len(tree.counts))
    assert tree.n_leaves > 2
    np.testing.assert_array_equal(leaf_counts[tree.left < 0], tree.counts[tree.left < 0])
    grown = decode_tree(tree, space.finder.rows, data.table)
    recounted = recount_nodes(grown, data.table.schema, lambda count: count(data))
    np.testing.assert_array_equal(recounted.counts, grown.counts)


def list_row_partitions(codes, is_ordered):
    """Return the mask of the left rows under every split of one column."""
    values = np.unique(codes)
    if not is_ordered:
        return [np.isin(codes, values[list(mask)]) for mask in product([False, True], repeat=len(values))]
    masks = [(codes <= value) & (codes > 0) for value in np.append(0, values)]
    masks += [mask | (codes == 0) for mask in masks]
    return masks + [~mask for mask in masks]


@pytest.mark.parametrize("seed", range(12))
def test_no_other_root_split_improves_refined_tree(seed):
    data, space = make_space(*make_mixed_table(seed), max_depth=2, max_leaves=4)
    greedy = space.prune(grow_greedily(space))
    tree = refine_tree(greedy, space)
    assert space.compute_cost(tree) <= space.compute_cost(greedy)

    rows = space.finder.rows
    predictions = tree.counts.argmax(axis=1)
    errors_by_side = []
    for missing_left, threshold in [(True, 10**6), (False, 0)]:  # The root sends every row one way.
        forced = tree.select(np.ones(len(tree.parents), np.bool_))
        forced.splits.records[0] = (0, 0, threshold, 0, 0, missing_left)
        errors_by_side.append(predictions[forced.find_leaves(rows)] != data.labels)
    min_errors = min(
        np.where(mask, *errors_by_side).sum()
        for codes, column in zip(rows.group.codes, rows.group.columns, strict=True)
        for mask in list_row_partitions(codes, column["is_ordered"])
    )
    assert (predictions[tree.find_leaves(rows)] != data.labels).sum() <= min_errors


@pytest.mark.parametrize("seed", range(5))
def test_threshold_is_fitted_to_all_chunks(seed):
    generator = np.random.default_rng(seed)
    values = generator.permutation(2000).astype(float)
    labels = (values > 700) ^ (generator.random(2000) < 0.25)
    data, _ = make_space({"x": values}, labels, max_depth=1, max_leaves=2)
    sample, space = make_space({"x": values[:60]}, labels[:60], max_depth=1, max_leaves=2)
    grown = decode_tree(grow_greedily(space), space.finder.rows, sample.table)

    def sum_over_chunks(count):
        return sum(count(data.take(slice(start, start + 300))) for start in range(0, 2000, 300))

    def count_errors(threshold):
        return sum(
            np.bincount(labels[side], minlength=2).min() for side in (values <= threshold, values > threshold)
        )

    grown = recount_nodes(grown, data.table.schema, sum_over_chunks)
    fitted = fit_thresholds(grown, {0}, sample.table, space.objective, sum_over_chunks)
    sorted_values = np.sort(values[:60])
    expected = min(map(count_errors, (sorted_values[1:] + sorted_values[:-1]) / 2))
    # Rounding a threshold, and the gaps between distant candidates, may cost a few rows.
    assert fitted.counts[1:].min(axis=1).sum() <= expected + 3
    assert fitted.counts[1:].sum() == 2000
