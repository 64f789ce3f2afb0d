"""The provenance entries that identify the rows that a model and its edits were fitted to."""

import numpy as np

from clearwood.learners.base import FINGERPRINT_KEY, Model
from clearwood.learners.batch.model import TreeModel
from clearwood.utils.arrays import Array

_FINGERPRINT_PREFIX = "fingerprint_of_the_rows_of_edit_"
_CLASS_COUNTS_PREFIX = "class_counts_before_edit_"


def list_fitted_fingerprints(model: Model) -> list[str]:
    return [
        value
        for key, value in model.provenance.items()
        if key == FINGERPRINT_KEY or key.startswith(_FINGERPRINT_PREFIX)
    ]


def list_fitted_class_counts(model: Model) -> list[Array]:
    """Return the current class counts of `model`, and those that its edits replaced."""
    texts = [value for key, value in model.provenance.items() if key.startswith(_CLASS_COUNTS_PREFIX)]
    current_counts = np.array(list(model.summarize()["classes"].values()))
    return [current_counts, *(np.array(text.split(", "), np.float64) for text in texts)]


def describe_edit_rows(
    original: TreeModel, edit_number: int, fingerprint: str | None, class_counts: Array
) -> dict[str, str]:
    """Return the new entries when an edit fits `original` to rows with `fingerprint` and `class_counts`."""
    entries = {}
    if fingerprint and fingerprint not in list_fitted_fingerprints(original):
        entries[f"{_FINGERPRINT_PREFIX}{edit_number}"] = fingerprint
    old_counts = original.tree.counts[0]
    if not np.array_equal(old_counts, class_counts):
        entries[f"{_CLASS_COUNTS_PREFIX}{edit_number}"] = ", ".join(f"{count:.12g}" for count in old_counts)
    return entries
