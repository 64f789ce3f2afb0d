"""Converting a split that the user states to one on encoded values, and validating it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from clearwood.data.names import NameIndex
from clearwood.data.schema import Column, Schema
from clearwood.data.table import TrainingData
from clearwood.editing.candidates import find_column_split, format_split
from clearwood.editing.nodes import EncodedSplit, make_stump
from clearwood.exceptions import InputError, format_list
from clearwood.io.model_inputs import open_reader
from clearwood.learners.batch.constraints import find_reversed_splits
from clearwood.learners.batch.node_counts import NodeCounter
from clearwood.learners.batch.plan import TrainingPlan
from clearwood.tree.impurity import compute_split_gains
from clearwood.tree.nodes import Threshold
from clearwood.utils.arrays import Array
from clearwood.utils.checks import check_choices
from clearwood.utils.progress import CollectedProgress
from clearwood.utils.threads import Threads

MissingBranch = Literal["auto", "left", "right"]
_STUMP_LEFT = np.array([1, -1, -1])


@dataclass(frozen=True, kw_only=True)
class UserSplit:
    """Without `threshold` and `categories`, it stands for the best split of `column`."""

    column: str | int
    threshold: Any = None
    categories: Any = None
    missing: MissingBranch = "auto"

    def __post_init__(self) -> None:
        check_choices(self, missing=MissingBranch)
        if self.threshold is not None and self.categories is not None:
            raise InputError("Pass either threshold or categories, not both.")

    def find_column_index(self, schema: Schema) -> int:
        index = NameIndex(schema.names).require(self.column, "column")
        if schema.columns[index].column_type == "ignored":
            raise InputError(
                f"Column {schema.names[index]!r} was ignored in training, so it cannot be split."
            )
        return index

    def resolve(self, node_data: TrainingData, plan: TrainingPlan) -> EncodedSplit:
        """Return this split for a node with the rows `node_data`. Raise if the model does not allow it."""
        split = self._encode(node_data, plan)
        if self.missing != "auto":
            split = split._replace(missing_left=self.missing == "left")
        elif self.threshold is not None or self.categories is not None:
            split = _choose_missing_branch(split, node_data, plan)
        _check_split(split, node_data, plan)
        return split

    def _encode(self, node_data: TrainingData, plan: TrainingPlan) -> EncodedSplit:
        index = self.find_column_index(plan.schema)
        column = plan.schema.columns[index]
        if self.categories is not None:
            return EncodedSplit(index, subset=_encode_categories(self.categories, column))
        if self.threshold is not None:
            return EncodedSplit(index, _encode_threshold(self.threshold, index, plan.schema))
        candidate = find_column_split(node_data, index, plan)
        if candidate is None:
            raise InputError(
                f"Column {column.name!r} has no split in this node that the model's parameters allow."
            )
        return candidate.split


def _encode_categories(categories: Any, column: Column) -> tuple[int, ...]:
    if column.column_type != "category":
        raise InputError(f"Column {column.name!r} is ordered, so it takes a threshold, and not categories.")
    values = (
        list(categories)
        if isinstance(categories, Iterable) and not isinstance(categories, str)
        else [categories]
    )
    if not values:
        raise InputError("categories must list at least one category.")
    codes = list(map(column.get_code, values))
    unknown_values = [
        value for value, code in zip(values, codes, strict=True) if not 0 < code < column.unseen_code
    ]
    if unknown_values:
        raise InputError(
            f"Column {column.name!r} has no category {format_list(unknown_values)}. "
            f"Its categories are {format_list(column.categories, 20)}."
        )
    return tuple(sorted(set(codes)))


def _encode_threshold(value: Any, index: int, schema: Schema) -> Threshold:
    """Read `value` as a cell of column `index`, so that dates, units and ordinals work as in a table."""
    column = schema.columns[index]
    if column.column_type == "category":
        raise InputError(
            f"Column {column.name!r} is categorical, so it takes categories, and not a threshold."
        )
    one_column = Schema((column,), schema.target)
    with open_reader(
        {column.name: [value]}, None, None, one_column, [0], "error", Threads(1), CollectedProgress()
    ) as reader:
        encoded = next(reader.iter_tables()).get_column(0)
    if np.ma.is_masked(encoded) or not np.isfinite(encoded[0]):
        raise InputError(f"threshold must be a finite value of column {column.name!r}; got {value!r}.")
    return encoded[0].item()


def _count_stump(split: EncodedSplit, node_data: TrainingData) -> Array:
    """Return the class counts of a node with `split`, and of its two children."""
    return NodeCounter(make_stump(split), node_data.table.schema).count_classes(node_data)


def _choose_missing_branch(split: EncodedSplit, node_data: TrainingData, plan: TrainingPlan) -> EncodedSplit:
    """Return `split` with missing values on the side of higher gain. If there are none, as in training."""
    options = [split._replace(missing_left=missing_left) for missing_left in (False, True)]
    counts = [_count_stump(option, node_data) for option in options]
    if (counts[0] == counts[1]).all():
        is_left_larger = counts[0][1].sum() > counts[0][2].sum()
        return options[int(is_left_larger and not plan.is_categorical[split.column])]
    gains = [compute_split_gains(option, _STUMP_LEFT, plan.criterion)[0] for option in counts]
    return options[int(gains[1] > gains[0])]


def _check_split(split: EncodedSplit, node_data: TrainingData, plan: TrainingPlan) -> None:
    counts = _count_stump(split, node_data)
    condition = format_split(split, plan)
    min_size = counts[1:].sum(axis=1).min()
    if min_size == 0:
        raise InputError(f"The split {condition} sends all of the node's rows the same way.")
    if min_size < plan.criterion.min_leaf_count:
        raise InputError(
            f"The split {condition} leaves {min_size / plan.count_per_row:,.0f} rows on one side, "
            f"which breaks min_samples_leaf={plan.params.min_samples_leaf}."
        )
    signs = plan.criterion.monotonic_signs
    is_constrained = len(signs) and not np.isnan(float(split.threshold))
    if is_constrained and find_reversed_splits(counts[1:2], counts[2:], signs[[split.column]]).any():
        raise InputError(
            f"The split {condition} breaks monotonic_cst: in these rows, the rate of the positive class "
            "moves the other way there."
        )
