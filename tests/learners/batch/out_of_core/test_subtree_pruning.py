"""Subtrees that are finished in memory are pruned before they are merged, which does not change the tree."""

import numpy as np
import pytest
from out_of_core import fit_out_of_core_json

import clearwood as cw
from clearwood.learners.batch.subtree_merging import SubtreeMerger

pytestmark = pytest.mark.filterwarnings("ignore::clearwood.DataNotice")


def make_noisy_table(seed):
    X, y = cw.datasets.agrawal(6000, function=7, seed=seed)
    is_flipped = np.random.default_rng(seed).random(len(y)) < 0.1
    return X, (y == y[0]).to_numpy() ^ is_flipped


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"objective": "error"},
        {"objective": "log_loss"},
        {"class_weight": {True: 4}},
        {"max_leaf_nodes": 60},
    ],
    ids=str,
)
def test_tree_equals_tree_pruned_in_memory(seed, params):
    X, y = make_noisy_table(seed)
    assert fit_out_of_core_json(X, y, **params) == cw.TreeClassifier(**params).fit(X, y).export("json")


def test_merged_subtrees_are_pruned(monkeypatch):
    node_counts = []
    merge = SubtreeMerger.merge
    monkeypatch.setattr(SubtreeMerger, "merge", lambda self: node_counts.append(self.n_nodes) or merge(self))
    X, y = make_noisy_table(0)
    fit_out_of_core_json(X, y, max_leaf_nodes=len(y))  # A limit on the leaves defers all pruning.
    fit_out_of_core_json(X, y)
    deferred_count, pruned_count = node_counts
    assert pruned_count < deferred_count / 2
