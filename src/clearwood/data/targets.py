"""Labels and sample weights: validating them, encoding them, and converting weights to integers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clearwood.data.arrays import ColumnArray, DictionaryArray, TextArray
from clearwood.data.batch import LabeledBatch
from clearwood.data.conversion import to_dictionary_array
from clearwood.data.matching import MISSING_CODE
from clearwood.data.schema import MAX_CLASSES, Column
from clearwood.data.table import NO_WEIGHTS
from clearwood.data.values import Category, is_number, to_category, trim_text
from clearwood.exceptions import InputError, format_count, format_list, format_option
from clearwood.utils.arrays import Array
from clearwood.utils.progress import Progress

_MAX_TOTAL_FREQUENCY = 2**53
_RELATIVE_WEIGHT_BITS = 30
_MAX_UNSEEN_CLASSES = 1000


def mask_null_labels(labels: ColumnArray, target: Column) -> DictionaryArray:
    """Return a label column as categories, with index -1 for each null token of `target`."""
    if isinstance(labels, TextArray):
        labels = replace(labels, series=labels.series.cast(str))
    array = to_dictionary_array(labels)
    if array.is_declared_categorical and not target.null_values:
        return array
    is_null = [target.matcher.get_exact_code(value) == MISSING_CODE for value in array.categories]
    if not any(is_null):
        return array
    categories = [
        None if is_token else value for value, is_token in zip(array.categories, is_null, strict=True)
    ]
    return replace(array, categories=categories).drop_missing_categories()


def mask_and_trim_labels(labels: ColumnArray, target: Column) -> DictionaryArray:
    """As `mask_null_labels`, and trimmed, for a learner that adds classes incrementally."""
    array = mask_null_labels(labels, target)
    if array.is_declared_categorical:
        return array
    categories = [
        trim_text(value) if isinstance(value, str) and value not in target.matcher.codes else value
        for value in array.categories
    ]
    return replace(array, categories=categories)


def drop_unlabeled_rows(batch: LabeledBatch, target: Column, has_label_column: bool) -> LabeledBatch:
    """Return the rows that have a label, with the labels as a DictionaryArray and the weights validated.

    A column may have rows without a label, but labels that were passed as values may not.
    """
    labels = mask_null_labels(batch.labels, target) if has_label_column else to_dictionary_array(batch.labels)
    batch = replace(batch, labels=labels)
    if labels.indices.min(initial=0) < 0:
        is_unlabeled = labels.indices < 0
        if not has_label_column:
            rows = (batch.first_row + np.flatnonzero(is_unlabeled)).tolist()
            raise InputError(
                f"The label {target.name!r} is missing (None or NaN) in row {format_list(rows, 5)}, "
                "counting from 0. Drop those rows or label them."
            )
        batch = batch.drop(is_unlabeled)
    if batch.weights is not None:
        check_weights(batch.weights, batch.features.locate)
    return batch


def report_unlabeled_rows(n_rows: int, target_name: str, progress: Progress) -> None:
    if n_rows:
        progress.warn(f"Left out {format_count(n_rows, 'row')} with no {target_name!r}.")


def check_classes(classes: Sequence[Category], n_rows: int, name: str, is_declared_categorical: bool) -> None:
    """Raise if the target is continuous or an identifier, unless the user declared it categorical."""
    if not is_declared_categorical and all(map(is_number, classes)):
        numbers = np.array(classes, np.float64)
        if np.isinf(numbers).any():
            raise InputError(f"The label {name!r} contains infinity, which is not a class.")
        if (numbers % 1 != 0).any():
            is_continuous = len(classes) > 20 or 2 * len(classes) > n_rows
        else:
            is_sparse = len(classes) > 50 and np.ptp(numbers) > 2 * len(classes)
            is_continuous = bool(is_sparse and n_rows < 10 * len(classes))
        if is_continuous:
            raise InputError(
                f"The target {name!r} looks continuous: "
                f"{len(classes):,} different numbers in {n_rows:,} rows, such as {format_list(classes[:3])}. "
                "Clearwood predicts classes, so bin the values first. "
                f"If they are classes, name the target in {format_option('categorical_features')}."
            )
    if len(classes) > MAX_CLASSES or (len(classes) > max(50, 0.9 * n_rows) and not is_declared_categorical):
        raise InputError(
            f"The target {name!r} has {len(classes):,} different values in {n_rows:,} rows, "
            f"such as {format_list(classes[:3])}. Is it the right column? "
            f"Classes must repeat, and there can be {MAX_CLASSES:,} at most."
        )


class LabelEncoder:
    """Maps labels to indices in a model's classes. Labels that it never saw get the indices after those."""

    def __init__(self, target: Column) -> None:
        self.target = target
        self.classes: list[Category] = list(target.categories)
        self._unseen_indices: dict[Category, int] = {}

    def encode(self, labels: ColumnArray) -> Array:
        array = to_dictionary_array(labels)
        indices = np.array([*self.target.matcher.get_codes(array.categories), MISSING_CODE]) - 1
        is_unseen = (indices[:-1] < 0) | (indices[:-1] == len(self.target.categories))
        if is_unseen.any():
            for position in np.flatnonzero(is_unseen & (array.count_categories() > 0)).tolist():
                indices[position] = self._add_unseen(to_category(array.categories[position]))
        return array.map_categories(indices)

    def _add_unseen(self, label: Category) -> int:
        if label not in self._unseen_indices:
            self._unseen_indices[label] = len(self.classes)
            self.classes.append(label)
        if len(self._unseen_indices) > _MAX_UNSEEN_CLASSES:
            raise InputError(
                f"The labels have over {_MAX_UNSEEN_CLASSES:,} values that are not classes of the model. "
                "Is it the right column?"
            )
        return self._unseen_indices[label]

    def report_unseen(self, progress: Progress) -> None:
        if self._unseen_indices:
            progress.warn(
                f"The model never saw the class {format_list(self._unseen_indices)}, "
                "so it misclassifies those rows."
            )


def to_weight_array(sample_weight: Any, n_rows: int | None) -> Array:
    """Return `sample_weight` as floats. A scalar is repeated if `n_rows` is known."""
    try:
        weights = np.asarray(sample_weight, np.float64)
    except TypeError, ValueError:
        raise InputError("sample_weight must hold numbers.") from None
    if weights.ndim == 0 and n_rows is not None:
        return np.full(n_rows, weights)
    if weights.ndim > 1 or (n_rows is not None and len(weights) != n_rows):
        rows = "row" if n_rows is None else f"of the {format_count(n_rows, 'row')}"
        raise InputError(f"sample_weight must have one number for each {rows}; its shape is {weights.shape}.")
    return weights


def check_weights(weights: Array, locate: Callable[[int], str]) -> None:
    invalid_rows = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(invalid_rows):
        row = int(invalid_rows[0])
        raise InputError(f"Weights must be finite and not negative, but {locate(row)} has {weights[row]}.")


@dataclass(frozen=True)
class WeightRange:
    """The statistics of all positive weights that are needed to convert them to integers."""

    minimum: float
    maximum: float
    total: float
    are_integers: bool

    @staticmethod
    def from_weights(weights: Array) -> WeightRange:
        are_integers = bool((weights == np.rint(weights)).all())
        return WeightRange(weights.min(), weights.max(), weights.sum(), are_integers)

    def merge(self, other: WeightRange | None) -> WeightRange:
        if other is None:
            return self
        return WeightRange(
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            self.total + other.total,
            self.are_integers and other.are_integers,
        )

    @property
    def are_relative(self) -> bool:
        return not self.are_integers and self.minimum < self.maximum

    def to_integers(self, weights: Array) -> Array:
        """Return int64s, whose sums are exact in any order: frequencies, or fractions of the maximum."""
        if self.are_relative:
            return np.maximum(np.rint(weights / self.maximum * 2**_RELATIVE_WEIGHT_BITS), 1).astype(np.int64)
        if self.are_integers and self.total >= _MAX_TOTAL_FREQUENCY:
            raise InputError(
                "Integer weights are row counts, and their sum must be below 2**53. Scale sample_weight down."
            )
        return weights.astype(np.int64) if self.are_integers and self.maximum > 1 else NO_WEIGHTS
