"""The invariants that keep the kernels within their arrays, for a tree that was loaded from a file."""

import numpy as np

from clearwood.learners.stream.grower import OnlineGrower
from clearwood.learners.stream.histogram_pool import HistogramPool, count_entries, widen_layout
from clearwood.learners.stream.histograms import DROPPED_COLUMN
from clearwood.learners.stream.index_stack import list_indices
from clearwood.learners.stream.node_pool import NodePool
from clearwood.learners.stream.online_tree import OnlineTree
from clearwood.learners.stream.state import MAX_CATEGORY_BINS, N_LEAF_PREDICTORS, NUMERIC_BINS


def is_valid_tree(online_tree: OnlineTree) -> bool:
    """Return True if every invariant holds. An index that is out of range may raise IndexError instead."""
    grower = online_tree.grower
    schema = online_tree.schema
    return (
        _has_valid_shapes(grower, len(online_tree.target.categories))
        and len(grower.histograms.column_layout) <= len(schema.columns)
        and schema.id_trackers.keys() <= schema.encoders.keys()
        and _has_valid_bins(grower.histograms)
        and _has_valid_links(grower.nodes)
        and _has_valid_indices(grower.nodes, grower.histograms)
        and _has_single_owners(grower.nodes, grower.histograms)
        and 0 <= grower.control["n_codes"].item() <= len(grower.nodes.subset_codes)
    )


def _has_valid_shapes(grower: OnlineGrower, n_classes: int) -> bool:
    histograms = grower.histograms
    return (
        grower.nodes.counts.shape == (len(grower.nodes.records), 2, n_classes + 1)
        and histograms.bin_counts.shape == (*histograms.bin_keys.shape, n_classes + 1)
        and histograms.bin_keys.shape[1:] == (count_entries(histograms.column_layout),)
        and grower.class_totals.shape == (n_classes + 1,)
        and grower.class_weights.shape == (n_classes,)
        and grower.cost_matrix.shape in ((0, 0), (n_classes, n_classes))
    )


def _has_valid_bins(histograms: HistogramPool) -> bool:
    layout = histograms.column_layout
    recomputed_layout = widen_layout(layout, np.full(len(layout), np.nan))
    observed_columns = layout[layout["capacity"] > 0]
    is_numeric = observed_columns["is_categorical"] == 0
    n_bins = histograms.bin_keys[:, observed_columns["start"]]
    return bool(
        (recomputed_layout == layout).all()
        and (observed_columns["capacity"][is_numeric] == NUMERIC_BINS).all()
        and (observed_columns["capacity"] <= MAX_CATEGORY_BINS).all()
        and ((n_bins >= DROPPED_COLUMN) & (n_bins <= NUMERIC_BINS)).all()
    )


def _has_valid_links(nodes: NodePool) -> bool:
    """Return True if the main tree and the alternate trees are disjoint, and have no cycles."""
    records = nodes.records
    parents = records["parent"]
    roots = [0, *records["alternate"][records["alternate"] >= 0].tolist()]
    split_nodes = np.flatnonzero(records["left"] >= 0)
    left_children = records["left"][split_nodes]
    children = np.flatnonzero(parents >= 0)
    return bool(
        (parents[roots] == -1).all()
        and len(set(roots)) == len(roots)
        and (parents[left_children] == split_nodes).all()
        and (parents[left_children + 1] == split_nodes).all()
        and (records["depth"][children] > records["depth"][parents[children]]).all()
    )


def _has_valid_indices(nodes: NodePool, histograms: HistogramPool) -> bool:
    records = nodes.records
    split_columns = records["column"][records["left"] >= 0]
    return bool(
        ((split_columns >= 0) & (split_columns < len(histograms.column_layout))).all()
        and (records["leaf_predictor"] < N_LEAF_PREDICTORS).all()
        and (records["subset_start"] >= 0).all()
        and (records["subset_end"] <= len(nodes.subset_codes)).all()
    )


def _has_single_owners(nodes: NodePool, histograms: HistogramPool) -> bool:
    """Return True if each pair of nodes and each histogram is either free or referenced once."""
    records = nodes.records
    children = np.concatenate((records["left"], records["alternate"]))
    pairs = [0, *children[children >= 0].tolist(), *list_indices(nodes.free_pairs)]
    used_histograms = records["histogram_index"][records["histogram_index"] >= 0]
    histogram_indices = [*used_histograms.tolist(), *list_indices(histograms.free_indices)]
    return (
        len(records) % 2 == 0
        and sorted(pairs) == list(range(0, len(records), 2))
        and sorted(histogram_indices) == list(range(histograms.capacity))
    )
