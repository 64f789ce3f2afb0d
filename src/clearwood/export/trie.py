"""The text and JSON exports of a trie: its feature importances, and its top nodes with their classes."""

import json
from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from clearwood.data.schema import Column
from clearwood.exceptions import InputError, format_count, suggest_choice
from clearwood.export.conditions import format_time
from clearwood.export.formatting import format_percentage, format_row_count, format_table, quote_value
from clearwood.export.readable import format_bounds, format_membership
from clearwood.export.text import check_max_depth
from clearwood.learners.trie.binning import N_CODES, BinMapper
from clearwood.learners.trie.grids import IntervalGrid
from clearwood.learners.trie.index import TrieIndex
from clearwood.learners.trie.model import TrieModel
from clearwood.learners.trie.neighbor_index import NeighborIndex
from clearwood.learners.trie.nodes import END, LEFT_CHILD, SPLIT_COLUMN, START
from clearwood.learners.trie.published_index import TrieClassIndex
from clearwood.utils.arrays import Array

_FORMATS = ["text", "json"]
_MAX_COLUMNS = 30
_MAX_CATEGORIES = 6
_MAX_CLASSES = 3
_MAX_CHILDREN = 12
_DEFAULT_NEIGHBOR_DEPTH = 3
_DEFAULT_PUBLISHED_DEPTH = 2
_INDENT = "|   "


class _CellNode(NamedTuple):
    """A node of a `CellTrie`, which has the entries from `start` to `end`."""

    depth: int
    start: int
    end: int


def export_model(model: TrieModel, format_name: str, max_depth: int | None = None, **options: Any) -> Any:
    params = model.params
    check_max_depth(max_depth)
    if format_name not in _FORMATS:
        raise InputError(
            f"A trie predicts by searching its training rows, so it cannot be exported as {format_name!r}. "
            f"{suggest_choice('', _FORMATS)} To export rules, train a tree."
        )
    if options:
        name = next(iter(options))
        raise InputError(f"A trie's export has no option {name!r}. Its text format accepts max_depth.")
    if format_name == "text":
        return _format_index(model.index, model, max_depth)
    document = model.summarize() | {"variant": params.variant} | model.index.summarize(params)
    return json.dumps(document, ensure_ascii=False, indent=1) + "\n"


def format_structure(model: TrieModel, max_depth: int | None) -> str:
    heading = f"A trie of {format_count(model.summarize()['cases'], 'distinct case')}.\n\n"
    return heading + export_model(model, "text", max_depth=max_depth)


def format_training_result(summary: dict[str, Any]) -> str:
    n_columns = len(summary["importances"])
    return (
        f"{format_count(summary['cases'], 'distinct case')}, compared on {format_count(n_columns, 'column')}"
    )


@singledispatch
def _format_index(index: TrieIndex, model: TrieModel, max_depth: int | None) -> str:
    """Return the text export of `model`, whose index is `index`."""
    raise NotImplementedError(type(index))


@_format_index.register
def _format_neighbor_index(index: NeighborIndex, model: TrieModel, max_depth: int | None) -> str:
    trie = index.trie
    schema = model.schema

    def list_children(node: int) -> list[tuple[str, int | None]]:
        left_child = int(trie.nodes[node, LEFT_CHILD])
        if left_child < 0:
            return []
        split_column = int(trie.nodes[node, SPLIT_COLUMN])
        mapper = index.mappers[split_column]
        column = schema.columns[mapper.column_index]
        parent_prefix = int(trie.prefixes[node, split_column])
        has_missing = bool(index.code_frequencies[split_column, mapper.codes[mapper.missing_index]])
        children: list[tuple[str, int | None]] = []
        for child in (left_child, left_child + 1):
            prefix = int(trie.prefixes[child, split_column])
            condition = _format_prefix(mapper, prefix, parent_prefix, column, has_missing)
            cases = index.weighted_labels[trie.nodes[child, START] : trie.nodes[child, END]]
            class_counts = np.bincount(cases["label"], cases["weight"], len(schema.target.categories))
            children.append((f"{condition}: {_format_class_counts(class_counts, model)}", child))
        return children

    outline = _format_outline(index.roots[0], list_children, max_depth or _DEFAULT_NEIGHBOR_DEPTH)
    lines = [
        _format_column_scores("Share of the distance", index.compute_importances(), model),
        "",
        "The top of the trie, which only guides the search for similar cases:",
        *(outline or ["(all cases are in one bucket)"]),
    ]
    return "\n".join(lines) + "\n"


@_format_index.register
def _format_published_index(index: TrieClassIndex, model: TrieModel, max_depth: int | None) -> str:
    trie = index.trie
    schema = model.schema
    entry_weights = np.diff(trie.cumulative_weights)

    def list_children(node: _CellNode) -> list[tuple[str, _CellNode | None]]:
        is_pure = trie.class_run_ends[node.start] >= node.end
        if is_pure or node.depth == len(index.grids):
            return []
        grid = index.grids[node.depth]
        codes, offsets = np.unique(trie.codes[node.depth, node.start : node.end], return_index=True)
        boundaries = [*(node.start + offsets).tolist(), node.end]
        children: list[tuple[str, _CellNode | None]] = []
        for child, code in enumerate(codes[:_MAX_CHILDREN].tolist()):
            start, end = boundaries[child : child + 2]
            condition = _format_interval(grid, code, schema.columns[grid.column_index])
            class_counts = np.bincount(
                trie.labels[start:end], entry_weights[start:end], len(schema.target.categories)
            )
            line = f"{condition}: {_format_class_counts(class_counts, model)}"
            children.append((line, _CellNode(node.depth + 1, start, end)))
        if len(codes) > _MAX_CHILDREN:
            children.append((f"... and {len(codes) - _MAX_CHILDREN:,} more", None))
        return children

    criterion_rows = [
        [name, f"{summary['ambit']:.1f}%", f"{summary['precision']:.1f}%", f"{summary['weight']:.0f}"]
        for name, summary in index.summarize_criteria(model.params.criteria).items()
    ]
    root = _CellNode(depth=0, start=0, end=len(entry_weights))
    lines = [
        _format_column_scores("Relevance", index.relevances, model),
        "",
        format_table([["Criterion", "Ambit", "Precision", "Weight"], *criterion_rows]),
        "",
        "The top of the trie:",
        *_format_outline(root, list_children, max_depth or _DEFAULT_PUBLISHED_DEPTH),
    ]
    return "\n".join(lines) + "\n"


def _format_outline[Node](
    root: Node, list_children: Callable[[Node], list[tuple[str, Node | None]]], max_depth: int
) -> list[str]:
    """Return an indented line for each descendant of `root` down to `max_depth`, depth first.

    `list_children` returns each child's line and node. A line that is not a node has None.
    """
    lines = []
    stack = [(1, *child) for child in reversed(list_children(root))]
    while stack:
        depth, line, node = stack.pop()
        lines.append(_INDENT * (depth - 1) + line)
        if node is not None and depth < max_depth:
            stack += [(depth + 1, *child) for child in reversed(list_children(node))]
    return lines


def _format_column_scores(title: str, scores: Array, model: TrieModel) -> str:
    """Return a table of the largest `scores`, which are in the order of `model.index.column_indices`."""
    names = [model.schema.names[column_index] for column_index in model.index.column_indices]
    order = np.argsort(-scores, kind="stable")[:_MAX_COLUMNS]
    rows = [[quote_value(names[column]), f"{scores[column]:.1%}"] for column in order]
    table = format_table([["Column", title], *rows])
    if len(scores) > _MAX_COLUMNS:
        table += f"\n... and {format_count(len(scores) - _MAX_COLUMNS, 'more column')}"
    return table


def _format_class_counts(counts: Array, model: TrieModel) -> str:
    """Format the rate of the positive class of two, or else those of the most frequent classes."""
    classes = model.schema.target.categories
    row_count = format_row_count(round(float(counts.sum()), 2))
    if len(classes) == 2:
        index = model.positive_class_index
        return (
            f"{quote_value(classes[index])} {format_percentage(counts[index] / counts.sum())} ({row_count})"
        )
    order = np.argsort(-counts, kind="stable")[:_MAX_CLASSES]
    items = [
        f"{quote_value(classes[label])} {format_percentage(counts[label] / counts.sum())}"
        for label in order.tolist()
        if counts[label]
    ]
    if np.count_nonzero(counts) > len(items):
        items.append("...")
    return f"{', '.join(items)} ({row_count})"


def _format_bound(value: float, origin: int, column: Column) -> str:
    """Format the bound `origin + value` in the type of `column`."""
    if column.time_unit:
        return format_time(column, int(value) + origin)
    if column.column_type == "ordinal":
        rank = min(max(int(value), 1), len(column.categories))
        return quote_value(column.categories[rank - 1])
    return str(int(value) + origin) if origin else f"{value:.6g}"


def _format_categories(codes: Sequence[int], column: Column, is_negated: bool = False) -> str:
    """Format the condition that `column` has one of the category `codes` or, if `is_negated`, has none."""
    labels = [quote_value(column.categories[code - 1]) for code in codes[:_MAX_CATEGORIES]]
    if len(codes) > _MAX_CATEGORIES:
        labels.append(f"and {len(codes) - _MAX_CATEGORIES:,} more")
    return format_membership(quote_value(column.name), labels, is_negated)


def _list_prefix_bins(mapper: BinMapper, prefix: int) -> list[int]:
    """Return the indices of the bins or categories whose codes start with `prefix`."""
    n_suffix_bits = N_CODES.bit_length() - prefix.bit_length()
    return np.flatnonzero((mapper.codes.astype(int) + N_CODES) >> n_suffix_bits == prefix).tolist()


def _format_prefix(
    mapper: BinMapper, prefix: int, parent_prefix: int, column: Column, has_missing: bool
) -> str:
    """Format the condition that the code of `column` starts with `prefix`, given `parent_prefix`.

    Missing values are mentioned only if `has_missing` says that some case has one.
    """
    name = quote_value(column.name)
    missing_index = mapper.missing_index % len(mapper.codes)
    last_index = len(mapper.codes) - 1  # of missing numbers, or of unseen categories
    bins = _list_prefix_bins(mapper, prefix)
    value_bins = [index for index in bins if index not in (missing_index, last_index)]
    if not value_bins:
        return f"{name} is missing"
    if mapper.is_numeric:
        low = high = None
        if value_bins[0] > 0:
            low = _format_bound(mapper.thresholds[value_bins[0] - 1], mapper.origin, column)
        if value_bins[-1] < last_index - 1:
            high = _format_bound(mapper.thresholds[value_bins[-1]], mapper.origin, column)
        text = format_bounds(name, low, high)
    else:
        other_bins = sorted(
            set(_list_prefix_bins(mapper, parent_prefix)) - {*bins, missing_index, last_index}
        )
        is_negated = 0 < len(other_bins) < len(value_bins)
        text = _format_categories(other_bins if is_negated else value_bins, column, is_negated)
    if text is None:
        return f"{name} is not missing"
    return f"{text} or missing" if has_missing and missing_index in bins else text


def _format_interval(grid: IntervalGrid, code: int, column: Column) -> str:
    """Format the condition that `grid` maps `column` to `code`."""
    if grid.is_categorical:
        return _format_categories([code], column) if code else f"{quote_value(column.name)} is missing"
    low = _format_bound(grid.low + code * grid.width, grid.origin, column)
    if column.column_type == "ordinal" and grid.width == 1:
        return f"{quote_value(column.name)} = {low}"
    high = _format_bound(grid.low + (code + 1) * grid.width, grid.origin, column)
    return f"{quote_value(column.name)} in [{low}, {high})"
