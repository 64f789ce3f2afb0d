"""The six-row example that is used to teach SLIQ and SPRINT."""

import numpy as np
import polars as pl
import pytest
from helpers import fit_unpruned, list_nodes

from clearwood.io.dataset import open_dataset
from clearwood.io.scanning import load_training_data
from clearwood.learners.batch.entries import unpack_rows
from clearwood.learners.batch.in_memory import SliqLists, SprintLists
from clearwood.learners.batch.params import TreeParams
from clearwood.learners.batch.plan import make_training_plan
from clearwood.learners.batch.scan import BELOW_COUNTS, make_scan_states, make_scan_workspace, scan_lists
from clearwood.learners.batch.splits import NodeRange, Subsets, make_empty_splits
from clearwood.tree.impurity import make_frontier
from clearwood.utils.progress import Progress
from clearwood.utils.threads import Threads

DRIVERS = pl.DataFrame(
    {
        "age": [23, 17, 43, 68, 32, 20],
        "car": ["Family", "Sports", "Sports", "Family", "Truck", "Family"],
        "risk": ["High", "High", "High", "Low", "Low", "High"],
    }
)


def build_root(lists_class):
    """Return the attribute lists of DRIVERS, and the frontier of the root."""
    threads = Threads(1)
    data = load_training_data(open_dataset(DRIVERS, "risk"), threads, Progress())
    counts = data.count_classes()
    plan = make_training_plan(TreeParams(criterion="gini"), data.table.schema, counts[0], count_per_row=1.0)
    return lists_class.from_data(data, plan.criterion, threads), make_frontier(counts, plan.criterion)


def split_root(lists_class):
    """Return the attribute lists of DRIVERS after the first split."""
    lists, frontier = build_root(lists_class)
    empty_subsets = Subsets(np.zeros(2, np.int64), np.empty(0, np.int32))
    lists.apply_splits(lists.find_splits(frontier).records, empty_subsets, expand_mask=np.ones((1, 2), bool))
    return lists


@pytest.mark.parametrize("algorithm", ["sliq", "sprint", "histogram"])
def test_tree_matches_textbook(algorithm):
    tree = fit_unpruned(DRIVERS, "risk", criterion="gini", algorithm=algorithm)
    root, younger, older, sports, other_cars = list_nodes(tree)
    assert (root["column"], root["threshold"], root["counts"]) == ("age", 27.5, [4, 2])
    assert (older["column"], older["values"]) == ("car", ["Sports"])
    assert [(leaf["prediction"], leaf["counts"]) for leaf in (younger, sports, other_cars)] == [
        ("High", [3, 0]),
        ("High", [1, 0]),
        ("Low", [0, 2]),
    ]


def test_attribute_list_is_sorted_by_age():
    lists, _ = build_root(SliqLists)
    assert (unpack_rows(lists.prepared.lists.entries[0], lists.layout) + 1).tolist() == [2, 6, 1, 5, 3, 4]


@pytest.mark.parametrize(
    ("n_entries", "expected_below", "expected_above"),
    [(0, [0, 0], [4, 2]), (1, [1, 0], [3, 2]), (4, [3, 1], [1, 1])],
)
def test_scan_updates_class_histograms(n_entries, expected_below, expected_above):
    lists, frontier = build_root(SliqLists)
    states = make_scan_states(n_scans=1, n_classes=2)
    scan_lists(
        lists=lists.prepared.lists,
        nodes=NodeRange(first_node=0, segments=np.array([[0, n_entries]])),
        context=lists.make_search_context(frontier),
        states=states,
        is_first_call=True,
        is_last_call=False,
        workspace=make_scan_workspace(chunk_size=256, n_classes=2),
        best_splits=make_empty_splits(n_nodes=1, n_classes=2),
    )
    below_counts = states.counts[0, BELOW_COUNTS]
    assert below_counts.tolist() == expected_below
    assert (frontier.counts[0] - below_counts).tolist() == expected_above


def test_sliq_updates_class_list():
    assert split_root(SliqLists).class_list.tolist() == [0, 0, 1, 1, 1, 0]


def test_sprint_partitions_lists():
    lists = split_root(SprintLists)
    row_numbers = unpack_rows(lists.row_entries, lists.layout) + 1
    assert [row_numbers[start:end].tolist() for start, end in lists.segments] == [[1, 2, 6], [3, 4, 5]]
