"""Detection of a model that is being evaluated on the rows of its training or of an edit."""

import numpy as np

from clearwood.editing.provenance import list_fitted_class_counts, list_fitted_fingerprints
from clearwood.learners.base import Model
from clearwood.utils.arrays import Array

TRAINING_ROWS_WARNING = "These are the training rows, so the scores are optimistic. Score on held-out rows."


def has_training_class_counts(model: Model, class_counts: Array, has_weights: bool) -> bool:
    """Return whether `class_counts` equal those of training or an edit, as equal fingerprints require.

    If `has_weights`, the counts are compared up to a common factor, as training may rescale the weights.
    """
    if not list_fitted_fingerprints(model) or not class_counts.any():
        return False
    for training_counts in list_fitted_class_counts(model):
        scale = training_counts.sum() / class_counts.sum() if has_weights else 1
        if np.allclose(class_counts * scale, training_counts):
            return True
    return False


def is_training_fingerprint(model: Model, fingerprint: str | None) -> bool:
    return fingerprint in list_fitted_fingerprints(model)
