"""The differences between two trees, found by descending both from their roots."""

from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

from clearwood.data.values import Category
from clearwood.evaluation.monitoring.node_paths import PathFormatter
from clearwood.export.conditions import Split, get_split
from clearwood.export.formatting import quote_value

type ChangeType = Literal["added", "removed", "column", "threshold", "categories", "missing", "prediction"]


class SplitChange(NamedTuple):
    change: ChangeType
    old_node: int
    new_node: int


def iter_split_changes(old: PathFormatter, new: PathFormatter) -> Iterator[SplitChange]:
    """Yield the changes in breadth-first order. Subtrees are compared only below splits on one column."""
    queue = deque([(0, 0)])
    while queue:
        old_node, new_node = queue.popleft()
        old_left = int(old.tree.left[old_node])
        new_left = int(new.tree.left[new_node])
        change: ChangeType | None = None
        if old_left < 0 and new_left < 0:
            if _get_prediction(old, old_node) != _get_prediction(new, new_node):
                change = "prediction"
        elif old_left < 0 or new_left < 0:
            change = "added" if old_left < 0 else "removed"
        else:
            old_split = get_split(old.tree, old.schema, old_node)
            new_split = get_split(new.tree, new.schema, new_node)
            is_mirrored = _is_mirrored(old_split, new_split)
            change = _compare_splits(old_split, new_split, is_mirrored)
            if change != "column":
                new_children = (new_left + 1, new_left) if is_mirrored else (new_left, new_left + 1)
                queue.extend(zip((old_left, old_left + 1), new_children, strict=True))
        if change:
            yield SplitChange(change, old_node, new_node)


def format_node(formatter: PathFormatter, node: int, change: ChangeType) -> str:
    if formatter.tree.left[node] < 0:
        return f"predict {quote_value(_get_prediction(formatter, node))}"
    return formatter.format_split(node, shows_mark=change == "missing")


def _get_prediction(formatter: PathFormatter, node: int) -> Category:
    return formatter.schema.target.categories[formatter.tree.predicted_class[node]]


def _is_mirrored(old: Split, new: Split) -> bool:
    """Return True if most categories go to opposite sides in `old` and in `new`."""
    n_shared = len(set(old.categories) & set(new.categories))
    if not (old.categories and new.categories):
        return False
    n_moved = len(old.categories) + len(new.categories) - 2 * n_shared
    return 2 * n_moved > len({*old.column.categories, *new.column.categories})


def _compare_splits(old: Split, new: Split, is_mirrored: bool) -> ChangeType | None:
    if old.column.name != new.column.name:
        return "column"
    if old.threshold != new.threshold:
        return "threshold"
    # Unseen categories always go right, so a mirrored split differs at least in those.
    if is_mirrored or set(old.categories) != set(new.categories):
        return "categories"
    return "missing" if old.missing_left != new.missing_left else None
